// Measures a link by blocks that go out and come back: how many to keep under way, when to stop,
// and what the speed is. Pure.
//
// Arrivals are counted in *spells*. The first is left out, since it has TCP's slow start and a
// shaper's burst in it.
#pragma once

#include <cstdint>
#include <vector>

#include "base/time.h"

namespace shoal::sync {

class Gauge {
 public:
  explicit Gauge(Time start) : start_(start), spell_start_(start) {}

  void on_block(Time now);

  // How many blocks should be under way. It grows until the link is full, and is 0 once the speed
  // is known: after 0.2 s on most links, and once a block arrives after 2 s on any.
  [[nodiscard]] std::uint64_t window() const;
  // 0 until the window is.
  [[nodiscard]] double blocks_a_second() const;

 private:
  struct Spell {
    double blocks = 0;
    double seconds = 0;
  };

  [[nodiscard]] bool is_steady() const;

  Time start_;
  Time spell_start_;
  std::uint64_t in_spell_ = 0;
  std::uint64_t arrived_ = 0;
  std::vector<Spell> spells_;
  bool done_ = false;
};

}  // namespace shoal::sync
