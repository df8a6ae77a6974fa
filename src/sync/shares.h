// Cuts a global batch into shares, one for each worker, and a share into pieces. Pure.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "sync/speed.h"

namespace shoal::sync {

struct PieceRules {
  std::uint64_t largest = 1;   // no piece has more samples
  std::uint64_t multiple = 1;  // sizes are multiples of it, where the batch allows
  bool fixed = false;          // every piece has `largest` samples, but for the batch's last
};

// The sizes of a share's pieces: as few as the rules allow, and as even. Only the last breaks
// `multiple`, except that it takes a sample from the one before rather than have just one.
std::vector<std::uint64_t> cut_pieces(std::uint64_t samples, const PieceRules& rules);

// How long a share should take, with the fixed cost paid for each of its pieces.
double share_seconds(const Cost& cost, std::uint64_t samples, const PieceRules& rules);

struct Taker {
  Cost cost;              // an unknown cost counts as the median of the known ones
  double busy = 0;        // seconds until it can start
  bool on_trial = false;  // gets the smallest share at least, if the batch has enough for it
};

// Samples for each taker, such that the last finishes as early as it can. A taker that would slow
// the step gets none. Only the last share that is not empty may break `multiple` or `fixed`, so
// shares laid end to end start on piece boundaries. Ties go to the earlier taker.
std::vector<std::uint64_t> split_batch(std::uint64_t samples, std::span<const Taker> takers,
                                       const PieceRules& rules);

// When the last of the takers finishes, given those shares.
double finish_seconds(std::span<const std::uint64_t> shares, std::span<const Taker> takers,
                      const PieceRules& rules);

}  // namespace shoal::sync
