// What a piece costs on one worker, learnt from the pieces it has run. Pure.
#pragma once

#include <cstdint>

namespace shoal::sync {

// A piece of n samples takes fixed + n * per_sample seconds.
struct Cost {
  double fixed = 0;
  double per_sample = 0;

  [[nodiscard]] bool known() const { return per_sample > 0; }
};

// Ignores a single slow piece, and follows a lasting change of speed within a few pieces.
class SpeedModel {
 public:
  void observe(std::uint64_t samples, double seconds);
  [[nodiscard]] Cost cost() const;
};

}  // namespace shoal::sync
