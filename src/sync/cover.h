// A late share is given out again without being called off, so a step's shares may overlap. This
// picks the ones that count. Pure.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace shoal::sync {

// Samples from `begin` up to, but without, `end`.
struct Interval {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;

  [[nodiscard]] std::uint64_t size() const { return end - begin; }
  bool operator==(const Interval&) const = default;
};

struct Cover {
  std::vector<std::size_t> chosen;  // indices into the parts, in the order of their samples
  std::vector<Interval> gaps;       // what they leave of the whole, in order
};

// The disjoint parts that cover the most of `whole`. Parts are not empty and lie within it.
Cover best_cover(Interval whole, std::span<const Interval> parts);

}  // namespace shoal::sync
