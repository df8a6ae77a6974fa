#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "kernels/every_target.h"

namespace shoal::kernels {
namespace {

// The order of additions that every instruction set must keep.
double reference_squares(std::span<const float> values) {
  std::array<double, 64> totals{};
  for (std::size_t block = 0; block < values.size(); block += 2048) {
    std::array<float, 64> lanes{};
    for (std::size_t i = block; i < std::min(values.size(), block + 2048); ++i) {
      lanes[i % 64] += values[i] * values[i];
    }
    for (std::size_t lane = 0; lane < 64; ++lane) totals[lane] += lanes[lane];
  }
  return std::accumulate(totals.begin(), totals.end(), 0.0);
}

TEST(SumOfSquares, GivesTheReferenceBits) {
  for (const std::size_t size : kSizes) {
    std::vector<float> values = random_floats(size + 1, 1);
    const double expected = reference_squares(unaligned(values));
    on_every_target([&] { EXPECT_EQ(sum_of_squares(unaligned(values)), expected) << size; });
  }
}

TEST(SumOfSquares, StaysAccurateOverAWholeChunk) {
  const std::vector<float> values(1 << 18, 0.1F);
  EXPECT_NEAR(sum_of_squares(values) / (0.01 * (1 << 18)), 1, 1e-6);
}

TEST(SumOfSquares, IsFiniteExactlyWhenTheValuesAre) {
  using Limits = std::numeric_limits<float>;
  on_every_target([] {
    for (const std::size_t place : {0, 2100, 4098}) {
      std::vector<float> values(4099);
      values[place] = Limits::max();
      EXPECT_EQ(sum_of_squares(values), double{Limits::max()} * Limits::max());
      for (const float bad : {Limits::infinity(), -Limits::infinity(), Limits::quiet_NaN()}) {
        values[place] = bad;
        EXPECT_FALSE(std::isfinite(sum_of_squares(values)));
      }
    }
  });
}

TEST(WeightedSum, GivesTheReferenceBits) {
  for (const std::size_t size : kSizes) {
    std::vector<std::vector<float>> inputs(5);
    std::vector<Term> terms;
    std::vector<float> expected(size);
    for (unsigned k = 0; k < inputs.size(); ++k) {
      inputs[k] = random_floats(size + k, k);
      const Term term{inputs[k].data() + k, 0.3F + static_cast<float>(k)};
      terms.push_back(term);
      for (std::size_t i = 0; i < size; ++i) expected[i] += term.scale * term.values[i];
      on_every_target([&] {
        std::vector<float> out(size + 1, 7);
        EXPECT_EQ(weighted_sum(terms, unaligned(out)), reference_squares(expected));
        EXPECT_TRUE(same_bits(unaligned(out), expected));
        EXPECT_EQ(out.front(), 7);
      });
    }
  }
}

TEST(WeightedSum, GivesZerosWithoutTerms) {
  std::vector<float> out(5, 7);
  EXPECT_EQ(weighted_sum({}, out), 0);
  EXPECT_EQ(out, std::vector<float>(5));
}

TEST(WeightedSum, AddsInPlaceEvenWhereSquaresOverflow) {
  std::vector<float> out(100, 0x1p100F);
  const std::array terms{Term{out.data(), 1}, Term{out.data(), 3}};
  EXPECT_EQ(weighted_sum(terms, out), 100 * 0x1p204);
  EXPECT_EQ(out, std::vector<float>(100, 0x1p102F));
}

}  // namespace
}  // namespace shoal::kernels
