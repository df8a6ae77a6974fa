// The arithmetic of sync="block": what each team takes, and the momentum of the merge.
// Pure.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace shoal::sync {

struct Pace {
  double batch_seconds = 0;
  double transit_seconds = 0;  // for the weights to reach the team, and its drift to come back
};

// The batches of each team in the next block, so that all drifts arrive together. The `left`
// batches make even blocks of at most `most`, since a last one of a few would cost a whole merge
// and be mostly momentum. A team whose batch takes 0 seconds counts as the slowest.
std::vector<std::uint64_t> deal_block(std::uint64_t left, std::uint64_t most,
                                      std::span<const Pace> teams);

// Into how many steps a team cuts each of its batches. It takes as many steps as the block has
// batches, since half as many steps of twice the size train worse. But no batch is cut into more
// steps than there are teams, or a slow team would spend its time on their fixed costs.
std::vector<std::uint64_t> cut_batches(std::uint64_t batches, std::uint64_t in_block,
                                       std::uint64_t teams);

// CNTK's 1 - 1/N for N teams with these batches. Unequal teams count as fewer. The first drifts
// are far longer than those that follow, and momentum would carry the weights past where they led.
// So after so many `merges` it is at most Nesterov's k / (k + 3).
double block_momentum(std::span<const std::uint64_t> batches, std::uint64_t merges);

}  // namespace shoal::sync
