#include "sync/cover.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace shoal::sync {
namespace {

// The best that can be done with the parts that end first.
struct Best {
  std::uint64_t samples = 0;
  std::size_t parts = 0;
  bool takes_last = false;
  std::size_t before = 0;  // how many parts end before the last one begins

  // Of equal covers, the one with fewer parts has fewer gradients to sum.
  [[nodiscard]] bool beats(const Best& other) const {
    return samples != other.samples ? samples > other.samples : parts < other.parts;
  }
};

// Weighted interval scheduling.
std::vector<std::size_t> choose(std::span<const Interval> parts) {
  std::vector<std::size_t> order(parts.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](std::size_t a, std::size_t b) { return parts[a].end < parts[b].end; });

  std::vector<Best> best(parts.size() + 1);
  for (std::size_t i = 0; i < order.size(); ++i) {
    const Interval& part = parts[order[i]];
    const std::size_t before =
        std::partition_point(order.begin(), order.end(),
                             [&](std::size_t other) { return parts[other].end <= part.begin; }) -
        order.begin();
    const Best with{best[before].samples + part.size(), best[before].parts + 1, true, before};
    best[i + 1] = with.beats(best[i]) ? with : Best{best[i].samples, best[i].parts};
  }

  std::vector<std::size_t> chosen;
  for (std::size_t i = parts.size(); i > 0; i = best[i].takes_last ? best[i].before : i - 1) {
    if (best[i].takes_last) chosen.push_back(order[i - 1]);
  }
  std::reverse(chosen.begin(), chosen.end());
  return chosen;
}

}  // namespace

Cover best_cover(Interval whole, std::span<const Interval> parts) {
  for (const Interval& part : parts) {
    ensure(whole.begin <= part.begin && part.begin < part.end && part.end <= whole.end,
           "a part is not empty and lies within the whole");
  }
  Cover cover{.chosen = choose(parts)};
  std::uint64_t reached = whole.begin;
  for (const std::size_t index : cover.chosen) {
    if (reached < parts[index].begin) cover.gaps.push_back({reached, parts[index].begin});
    reached = parts[index].end;
  }
  if (reached < whole.end) cover.gaps.push_back({reached, whole.end});
  return cover;
}

}  // namespace shoal::sync
