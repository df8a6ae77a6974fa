#include "sync/gauge.h"

#include <algorithm>

namespace shoal::sync {
namespace {

using namespace std::chrono_literals;

constexpr Duration kSpell = 40ms;
constexpr std::uint64_t kFewestInSpell = 4;
constexpr std::uint64_t kMostInSpell = 96;
constexpr std::size_t kCountedSpells = 4;
constexpr std::size_t kMostSpells = 24;
constexpr Duration kLongest = 2s;

constexpr std::uint64_t kLeastWindow = 6;
constexpr std::uint64_t kLargestWindow = 128;
// On a distant link the window sets the speed at first, which then rises by more than this.
constexpr double kRising = 1.3;

}  // namespace

void Gauge::on_block(Time now) {
  if (done_) return;
  ++arrived_;
  ++in_spell_;
  const Duration length = now - spell_start_;
  const bool overdue = now - start_ >= kLongest;
  const bool full = in_spell_ >= (length >= kSpell ? kFewestInSpell : kMostInSpell);
  if (!full && !overdue) return;
  spells_.push_back({static_cast<double>(in_spell_), to_seconds(std::max(length, Duration(1)))});
  spell_start_ = now;
  in_spell_ = 0;
  done_ = overdue || spells_.size() >= kMostSpells || is_steady();
}

bool Gauge::is_steady() const {
  if (spells_.size() <= kCountedSpells) return false;
  const auto rate_of_pair = [&](std::size_t end) {
    const Spell& first = spells_[end - 2];
    const Spell& second = spells_[end - 1];
    return (first.blocks + second.blocks) / (first.seconds + second.seconds);
  };
  return rate_of_pair(spells_.size()) < kRising * rate_of_pair(spells_.size() - 2);
}

// A quarter of what has arrived, so that the last blocks take a quarter of the time so far at most.
std::uint64_t Gauge::window() const {
  return done_ ? 0 : std::min(kLeastWindow + arrived_ / 4, kLargestWindow);
}

double Gauge::blocks_a_second() const {
  if (!done_) return 0;
  const std::size_t counted = std::clamp<std::size_t>(spells_.size() - 1, 1, kCountedSpells);
  Spell total;
  for (std::size_t i = spells_.size() - counted; i < spells_.size(); ++i) {
    total.blocks += spells_[i].blocks;
    total.seconds += spells_[i].seconds;
  }
  return total.blocks / total.seconds;
}

}  // namespace shoal::sync
