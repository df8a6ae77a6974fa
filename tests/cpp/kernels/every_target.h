// Runs a test on every instruction set that this processor has.
#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <array>
#include <bit>
#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "kernels/kernels.h"

namespace shoal::kernels {

// Around the widths of vectors, lanes and blocks, and past the size from which copies stream.
inline constexpr std::array<std::size_t, 11> kSizes{0, 1, 3, 8, 17, 63, 64, 65, 2048, 2115, 40'003};

template <class Body>
void on_every_target(const Body& body) {
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    EXPECT_STREQ(instruction_set(), hwy::TargetName(target));
    body();
  }
  hwy::SetSupportedTargetsForTest(0);
}

inline std::vector<float> random_floats(std::size_t size, unsigned seed) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::vector<float> values(size);
  for (float& value : values) value = uniform(random) / static_cast<float>(1U << random() % 12);
  return values;
}

// The allocator aligns a vector, so what follows its first value is not aligned.
inline std::span<float> unaligned(std::vector<float>& values) {
  return std::span(values).subspan(1);
}

inline testing::AssertionResult same_bits(std::span<const float> a, std::span<const float> b) {
  if (a.size() != b.size()) return testing::AssertionFailure() << "the sizes differ";
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (std::bit_cast<std::uint32_t>(a[i]) != std::bit_cast<std::uint32_t>(b[i])) {
      return testing::AssertionFailure()
             << a[i] << " is not " << b[i] << " at " << i << " of " << a.size();
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace shoal::kernels
