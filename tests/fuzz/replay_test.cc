// Each target's seeds, and the same mutations of them every time, with any compiler.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "fuzz/targets.h"

namespace shoal::fuzz {
namespace {

constexpr int kMutants = 500;

// Mostly in place, since moving bytes spoils every offset of a binary format at once.
void mutate(std::string& text, std::mt19937& random) {
  if (text.empty()) return;
  const std::size_t at = random() % text.size();
  const std::size_t span = 1 + random() % 8;
  const std::string other = text.substr(random() % text.size(), span);
  switch (random() % 8) {
    case 0:
      text.resize(at);
      break;
    case 1:
      text.erase(at, span);
      break;
    case 2:
      text.insert(at, other);
      break;
    case 3:
      text.replace(at, other.size(), other);
      break;
    case 4:
      text.replace(at, span, span, random() % 2 == 0 ? '\0' : '\xff');
      break;
    default:
      text[at] = static_cast<char>(text[at] ^ (1 << random() % 8));
  }
}

class Replay : public testing::TestWithParam<std::size_t> {};

INSTANTIATE_TEST_SUITE_P(Targets, Replay, testing::Range<std::size_t>(0, all_targets().size()),
                         [](const auto& each) { return all_targets()[each.param].name; });

TEST_P(Replay, SeedsAndTheirMutantsAreAcceptedOrRefused) {
  const Target target = all_targets()[GetParam()];
  const Seeds seeds = target.seeds();
  // A target that refuses everything at the door tests nothing.
  EXPECT_GT(std::ranges::count_if(seeds, target.run), 0);
#ifdef __SANITIZE_ADDRESS__
  if (const std::string_view name = target.name; name == "message" || name == "record") {
    GTEST_SKIP() << "GCC cannot be given ignored.txt, so only `make fuzz` sanitizes these mutants";
  }
#endif
  std::mt19937 random(1);
  for (int i = 0; i < kMutants; ++i) {
    std::string mutant = seeds[i % seeds.size()];
    for (int edits = 0; edits <= i % 3; ++edits) mutate(mutant, random);
    EXPECT_NO_THROW(target.run(mutant)) << testing::PrintToString(mutant);
  }
}

}  // namespace
}  // namespace shoal::fuzz
