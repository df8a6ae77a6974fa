#include "sync/shares.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <algorithm>
#include <limits>
#include <numeric>

namespace shoal::sync {
namespace {

using testing::Each;
using testing::ElementsAre;
using Sizes = std::vector<std::uint64_t>;

std::uint64_t sum(const Sizes& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), std::uint64_t{0});
}

std::vector<Taker> with_times(std::initializer_list<double> per_sample) {
  std::vector<Taker> takers;
  for (const double time : per_sample) takers.push_back({.cost = {0, time}});
  return takers;
}

std::uint64_t pick(std::uint64_t low, std::uint64_t high) {
  return *rc::gen::resize(100, rc::gen::inRange(low, high + 1));
}

PieceRules any_rules() {
  const std::uint64_t largest = pick(1, 9);
  return {largest, pick(1, std::min<std::uint64_t>(largest, 4)), pick(0, 3) == 0};
}

bool allowed(const Sizes& shares, std::span<const Taker> takers, const PieceRules& rules) {
  const std::uint64_t unit = rules.fixed ? rules.largest : rules.multiple;
  const std::uint64_t samples = sum(shares);
  std::uint64_t trials = samples / unit;
  std::uint64_t start = 0;
  for (std::size_t i = 0; i < shares.size(); start += shares[i++]) {
    if (shares[i] > 0 && start % unit != 0) return false;
    if (shares[i] == 1 && samples > 1 && unit > 1 && !rules.fixed) return false;
    if (takers[i].on_trial && trials > 0) {
      if (shares[i] == 0) return false;
      --trials;
    }
  }
  return true;
}

double brute_force(Sizes& shares, std::uint64_t left, std::span<const Taker> takers,
                   const PieceRules& rules) {
  double best = std::numeric_limits<double>::infinity();
  if (shares.size() == takers.size()) {
    return left == 0 && allowed(shares, takers, rules) ? finish_seconds(shares, takers, rules)
                                                       : best;
  }
  for (std::uint64_t n = shares.size() + 1 == takers.size() ? left : 0; n <= left; ++n) {
    shares.push_back(n);
    best = std::min(best, brute_force(shares, left - n, takers, rules));
    shares.pop_back();
  }
  return best;
}

TEST(CutPieces, CutsFewAndEvenPieces) {
  EXPECT_THAT(cut_pieces(0, {8}), ElementsAre());
  EXPECT_THAT(cut_pieces(17, {8}), ElementsAre(6, 6, 5));
  EXPECT_THAT(cut_pieces(17, {8, 2}), ElementsAre(6, 6, 5));
  EXPECT_THAT(cut_pieces(17, {8, 4}), ElementsAre(8, 4, 5));
  EXPECT_THAT(cut_pieces(17, {8, 1, true}), ElementsAre(8, 8, 1));
  EXPECT_THAT(cut_pieces(10, {10, 4}), ElementsAre(10));
  EXPECT_THAT(cut_pieces(9, {4, 4}), ElementsAre(4, 3, 2));
  EXPECT_THAT(cut_pieces(6, {3, 8}), ElementsAre(3, 3));
}

TEST(CutPieces, KeepsTheRules) {
  EXPECT_TRUE(rc::check([] {
    const PieceRules rules = any_rules();
    const std::uint64_t samples = pick(1, 60);
    const Sizes pieces = cut_pieces(samples, rules);
    RC_ASSERT(sum(pieces) == samples);
    RC_ASSERT(share_seconds({1, 0}, samples, rules) == static_cast<double>(pieces.size()));
    if (samples <= rules.largest) RC_ASSERT(pieces.size() == 1U);
    const bool avoids_one = !rules.fixed && rules.multiple > 1 && rules.largest > 2 && samples > 1;
    for (const std::uint64_t piece : pieces) {
      RC_ASSERT(piece >= (avoids_one ? 2U : 1U) && piece <= rules.largest);
      if (!rules.fixed && samples % rules.multiple == 0) RC_ASSERT(piece % rules.multiple == 0U);
    }
  }));
}

TEST(SplitBatch, FollowsSpeed) {
  EXPECT_THAT(split_batch(110, with_times({1, 1, 2, 4}), {64}), ElementsAre(40, 40, 20, 10));
}

TEST(SplitBatch, GivesEqualTakersEqualShares) {
  const std::vector<Taker> takers(4, {.cost = {0.03, 0.001}});
  EXPECT_THAT(split_batch(64, takers, {64}), Each(16));
  EXPECT_THAT(split_batch(4, takers, {1}), Each(1));
  EXPECT_THAT(split_batch(6, takers, {64}), ElementsAre(2, 2, 1, 1));
  EXPECT_THAT(split_batch(43, takers, {64, 8}), ElementsAre(16, 8, 8, 11));
  EXPECT_THAT(split_batch(11, takers, {64, 8}), ElementsAre(8, 3, 0, 0));
  EXPECT_THAT(split_batch(9, takers, {64, 8}), ElementsAre(9, 0, 0, 0));
  EXPECT_THAT(split_batch(3, takers, {64, 8}), ElementsAre(3, 0, 0, 0));
}

TEST(SplitBatch, TakesAnUnknownCostForTheMedian) {
  EXPECT_THAT(split_batch(9, with_times({0, 0, 0}), {9}), Each(3));
  EXPECT_THAT(split_batch(90, with_times({1, 2, 4, 0}), {64}), ElementsAre(40, 20, 10, 20));
}

TEST(SplitBatch, LeavesOutASlowTakerUnlessOnTrial) {
  std::vector<Taker> takers = with_times({1, 1000, 1});
  EXPECT_THAT(split_batch(34, takers, {64, 2}), ElementsAre(18, 0, 16));
  takers[1].on_trial = true;
  EXPECT_THAT(split_batch(34, takers, {64, 2}), ElementsAre(16, 2, 16));
}

TEST(SplitBatch, HandlesManyTakersAndAHugeBatch) {
  std::vector<Taker> takers;
  takers.reserve(1024);
  for (int i = 0; i < 1024; ++i) takers.push_back({.cost = {0.01, 0.001 * (1 + i % 7)}});
  const PieceRules rules{256, 8};
  const Sizes shares = split_batch(1'000'000'003, takers, rules);
  EXPECT_EQ(sum(shares), 1'000'000'003);
  const double finish = finish_seconds(shares, takers, rules);
  for (std::size_t i = 0; i < takers.size(); ++i) {
    EXPECT_NEAR(share_seconds(takers[i].cost, shares[i], rules), finish, 0.1);
  }
}

TEST(SplitBatch, FinishesAsEarlyAsBruteForce) {
  EXPECT_TRUE(rc::check([] {
    const PieceRules rules = any_rules();
    const auto tenths = [](std::uint64_t most) { return 0.1 * static_cast<double>(pick(0, most)); };
    std::vector<Taker> takers(pick(1, 4));
    for (Taker& taker : takers) {
      taker = {
          {tenths(3) * tenths(100), 0.1 + tenths(9)}, tenths(1) * tenths(400), pick(0, 4) == 0};
    }
    for (std::uint64_t samples = 0; samples <= 18; ++samples) {
      const Sizes shares = split_batch(samples, takers, rules);
      RC_ASSERT(sum(shares) == samples);
      RC_ASSERT(allowed(shares, takers, rules));
      Sizes tried;
      RC_ASSERT(finish_seconds(shares, takers, rules) <=
                brute_force(tried, samples, takers, rules) + 1e-6);
    }
  }));
}

}  // namespace
}  // namespace shoal::sync
