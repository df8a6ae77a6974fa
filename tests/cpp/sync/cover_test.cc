#include "sync/cover.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <algorithm>
#include <bit>

namespace shoal::sync {
namespace {

using testing::ElementsAre;

std::uint32_t as_bits(Interval part) { return (1U << part.end) - (1U << part.begin); }

int most_samples(std::span<const Interval> parts, std::uint32_t taken = 0) {
  if (parts.empty()) return std::popcount(taken);
  const int without = most_samples(parts.subspan(1), taken);
  if ((taken & as_bits(parts[0])) != 0) return without;
  return std::max(without, most_samples(parts.subspan(1), taken | as_bits(parts[0])));
}

TEST(BestCover, LeavesEverythingWithoutParts) {
  EXPECT_THAT(best_cover({3, 9}, {}).gaps, ElementsAre(Interval{3, 9}));
}

TEST(BestCover, PrefersALateShareToItsReplacements) {
  const std::vector<Interval> parts{{4, 6}, {6, 8}, {4, 8}, {0, 4}, {0, 4}};
  const Cover cover = best_cover({0, 10}, parts);
  EXPECT_THAT(cover.chosen, ElementsAre(3, 2));
  EXPECT_THAT(cover.gaps, ElementsAre(Interval{8, 10}));
}

TEST(BestCover, MatchesBruteForce) {
  EXPECT_TRUE(rc::check([] {
    const Interval whole{2, 20};
    std::vector<Interval> parts(*rc::gen::inRange(0, 11));
    for (Interval& part : parts) {
      part.begin = *rc::gen::resize(100, rc::gen::inRange(whole.begin, whole.end));
      part.end = *rc::gen::inRange(part.begin + 1, whole.end + 1);
    }
    const Cover cover = best_cover(whole, parts);
    std::uint32_t covered = 0;
    for (const std::size_t index : cover.chosen) {
      RC_ASSERT(covered < (1U << parts[index].begin));
      covered |= as_bits(parts[index]);
    }
    RC_ASSERT(std::popcount(covered) == most_samples(parts));
    for (const Interval gap : cover.gaps) {
      RC_ASSERT(gap.begin < gap.end && (covered & as_bits(gap)) == 0);
      covered |= as_bits(gap);
    }
    RC_ASSERT(covered == as_bits(whole));
  }));
}

}  // namespace
}  // namespace shoal::sync
