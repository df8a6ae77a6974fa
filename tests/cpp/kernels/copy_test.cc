#include <algorithm>
#include <set>

#include "kernels/every_target.h"

namespace shoal::kernels {
namespace {

TEST(Copies, AreExactAndMarkedAlikeAtEveryAlignment) {
  for (const std::size_t size : kSizes) {
    std::vector<float> source = random_floats(size + 1, 1);
    const std::span<const float> from = unaligned(source);
    const std::uint64_t mark = change_mark(from);
    on_every_target([&] {
      EXPECT_EQ(change_mark(from), mark);
      for (std::size_t offset = 0; offset < 16; ++offset) {
        std::vector<float> expected(size + 17, 7);
        std::vector<float> plain = expected;
        std::vector<float> marked = expected;
        std::copy(from.begin(), from.end(), &expected[offset]);
        stream_copy(from, &plain[offset]);
        EXPECT_EQ(copy_and_mark(from, &marked[offset]), mark);
        EXPECT_TRUE(same_bits(plain, expected));
        EXPECT_TRUE(same_bits(marked, expected));
      }
    });
  }
}

TEST(ChangeMark, CatchesEditsOfAllValues) {
  using Edit = float (*)(float);
  const std::array<Edit, 6> edits{
      [](float x) { return -x; },        [](float x) { return 2 * x; },
      [](float x) { return x / 65536; }, [](float x) { return 0.999F * x; },
      [](float /*x*/) { return 0.0F; },  [](float x) { return std::clamp(x, -1e-4F, 1e-4F); }};
  // In a checksum, like changes to a power of two of like values would cancel.
  for (const std::size_t size : {2, 128, 4096, 1 << 18}) {
    for (const auto& original : {random_floats(size, 1), std::vector<float>(size, 1)}) {
      std::set<std::uint64_t> marks{change_mark(original)};
      for (const Edit edit : edits) {
        std::vector<float> edited = original;
        for (float& value : edited) value = edit(value);
        marks.insert(change_mark(edited));
      }
      EXPECT_EQ(marks.size(), edits.size() + 1) << size;
    }
  }
}

TEST(ChangeMark, CatchesEveryFlippedBit) {
  std::vector<float> values = random_floats(150, 1);
  const std::uint64_t mark = change_mark(values);
  for (float& value : values) {
    const float original = value;
    for (unsigned bit = 0; bit < 32; ++bit) {
      value = std::bit_cast<float>(std::bit_cast<std::uint32_t>(original) ^ (1U << bit));
      ASSERT_NE(change_mark(values), mark);
    }
    value = original;
  }
}

TEST(ChangeMark, CatchesEverySwap) {
  std::vector<float> signs = random_floats(200, 2);
  for (float& value : signs) value = value < 0 ? -1 : 1;
  std::vector<float> sparse(200);
  sparse[70] = 1;
  for (std::vector<float> values : {random_floats(200, 1), signs, sparse}) {
    const std::uint64_t mark = change_mark(values);
    for (std::size_t a = 0; a < values.size(); ++a) {
      for (std::size_t b = 0; b < a; ++b) {
        std::swap(values[a], values[b]);
        ASSERT_EQ(change_mark(values) == mark, values[a] == values[b]) << a << " and " << b;
        std::swap(values[a], values[b]);
      }
    }
  }
}

}  // namespace
}  // namespace shoal::kernels
