// A piece takes (overhead + samples) * per_sample seconds, where the *overhead* is the fixed cost
// counted in samples. A busy neighbour or a throttled clock stretches the whole piece, so the
// overhead is learnt slowly and per_sample quickly. A regression of seconds on samples would
// instead blame a change of speed on the change of share that follows it.
#include "sync/speed.h"

#include <algorithm>
#include <cmath>

namespace shoal::sync {
namespace {

// Between sizes that are closer than this, noise outweighs the fixed cost.
constexpr double kClearSizeRatio = 1.5;
// The fewest estimates whose median survives a wrong one.
constexpr std::size_t kFewestOverheads = 3;
// In pieces. Without a limit, samples could look free, and one worker would get them all.
constexpr double kLargestOverhead = 10;

// The lower median, because accidents make pieces slower and never faster.
template <std::size_t N>
double median(std::array<double, N> ring, std::size_t count) {
  const std::size_t used = std::min(count, N);
  const auto middle = ring.begin() + (used - 1) / 2;
  std::nth_element(ring.begin(), middle, ring.begin() + used);
  return *middle;
}

}  // namespace

void SpeedModel::observe(std::uint64_t samples, double seconds) {
  if (samples == 0 || !std::isfinite(seconds) || seconds <= 0) return;
  const Piece piece{static_cast<double>(samples), seconds};
  // The first piece pays for warming up, which says nothing of later ones.
  if (piece_count_ > 0) learn_overhead(piece);
  pieces_[piece_count_++ % pieces_.size()] = piece;
}

// Only neighbours in time are compared, and each piece only once, so that a slow piece or a change
// of speed spoils one estimate at most.
void SpeedModel::learn_overhead(Piece piece) {
  const Piece small = piece.samples < unpaired_.samples ? piece : unpaired_;
  const Piece large = piece.samples < unpaired_.samples ? unpaired_ : piece;
  if (small.samples == 0 || large.samples < kClearSizeRatio * small.samples) {
    unpaired_ = piece;
    return;
  }
  unpaired_ = {};
  const double slope = (large.seconds - small.seconds) / (large.samples - small.samples);
  const double limit = kLargestOverhead * large.samples;
  overheads_[overhead_count_++ % overheads_.size()] =
      slope > 0 ? std::clamp(small.seconds / slope - small.samples, 0.0, limit) : limit;
}

double SpeedModel::overhead() const {
  return overhead_count_ < kFewestOverheads ? 0 : median(overheads_, overhead_count_);
}

Cost SpeedModel::cost() const {
  if (piece_count_ == 0) return {};
  const double extra = overhead();
  std::array<double, std::tuple_size_v<decltype(pieces_)>> rates{};
  for (std::size_t i = 0; i < std::min(piece_count_, pieces_.size()); ++i) {
    rates[i] = pieces_[i].seconds / (pieces_[i].samples + extra);
  }
  const double per_sample = median(rates, piece_count_);
  return {.fixed = extra * per_sample, .per_sample = per_sample};
}

}  // namespace shoal::sync
