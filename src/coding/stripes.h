// Groups chunks into stripes for parity, and decides who holds each part. Pure.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "coding/placement.h"

namespace shoal::coding {

inline constexpr unsigned kMostStripeChunks = 8;

struct Stripe {
  std::vector<std::uint32_t> chunks;  // in ascending order
  // The candidate that holds each row of parity. A row is as long as the longest chunk.
  std::vector<std::uint32_t> parity;
};

struct Striping {
  std::vector<std::optional<std::uint32_t>> owners;  // of each chunk; none where its size is 0
  std::vector<Stripe> stripes;                       // every chunk in use is in one
};

// A stripe's chunks and rows lie in different failure domains. It has `redundancy` rows, or one
// fewer than there are domains, and as many chunks as the domains and the capacities allow. Chunks
// of like size go together. Bytes held follow capacity; with equal candidates the stripes are equal
// and the parity rotates, and reliable candidates take parity before others do. Few chunks move
// from `current` (an owner first), and nothing changes if it is a result for the same candidates.
Striping plan_stripes(std::span<const std::uint64_t> sizes, std::span<const Holders> current,
                      std::span<const Candidate> candidates, unsigned redundancy);

}  // namespace shoal::coding
