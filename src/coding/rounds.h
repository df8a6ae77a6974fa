// Picks the copies of one round, on the way from one placement to another. Pure.
//
// A step waits for the round under way, so a round is short. Within it every link that has
// something to carry is filled, so a taker with a fast link reads from several hosts at once.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "coding/placement.h"

namespace shoal::coding {

struct Move {
  std::uint32_t chunk = 0;
  std::uint32_t taker = 0;
  std::optional<std::uint32_t> giver;  // none for a chunk that has no holder yet
};

// Each may be passed by one chunk, so that a round is empty only when no copy is left to make.
struct RoundLimits {
  std::vector<std::uint32_t> host_of;     // for each candidate
  std::vector<std::uint64_t> link_bytes;  // for each host, each way
  std::uint64_t member_bytes = 0;         // what one candidate takes other than from other hosts
};

// Chunks that are short of holders come before those that only move for balance.
std::vector<Move> plan_round(std::span<const std::uint64_t> sizes, std::span<const Holders> current,
                             std::span<const Holders> target, const RoundLimits& limits);

}  // namespace shoal::coding
