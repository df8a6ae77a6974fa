#include "sync/blocks.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <numeric>

namespace shoal::sync {
namespace {

using Steps = std::vector<std::uint64_t>;
using ::testing::ElementsAre;

std::vector<Pace> near(const std::vector<double>& batch_seconds) {
  std::vector<Pace> paces;
  paces.reserve(batch_seconds.size());
  for (const double seconds : batch_seconds) paces.push_back({seconds});
  return paces;
}

TEST(Blocks, AFarTeamEndsInTimeForItsDriftToCross) {
  EXPECT_THAT(deal_block(1U << 30, 500, std::vector<Pace>{{1, 0}, {1, 20}}), ElementsAre(260, 240));
  EXPECT_THAT(deal_block(1U << 30, 500, std::vector<Pace>{{0, 0}, {0, 20}}), ElementsAre(250, 250));
}

TEST(Blocks, TeamsEndTogether) {
  EXPECT_THAT(deal_block(1U << 30, 175, near({0.1, 0.4, 0.2})), ElementsAre(100, 25, 50));
}

TEST(Blocks, ATeamThatIsNotTimedCountsAsTheSlowest) {
  EXPECT_THAT(deal_block(1U << 30, 200, near({0.1, 0.0, 0.2})), ElementsAre(100, 50, 50));
  EXPECT_THAT(deal_block(1U << 30, 200, near({0.0, 0.0})), ElementsAre(100, 100));
}

TEST(Blocks, NoCrumbIsLeftForTheLastBlock) {
  EXPECT_THAT(deal_block(204, 200, near({1.0, 1.0})), ElementsAre(51, 51));
}

RC_GTEST_PROP(Blocks, AreNeverEmptyOrTooLong, ()) {
  const auto left = *rc::gen::inRange<std::uint64_t>(1, 3000);
  const auto most = *rc::gen::inRange<std::uint64_t>(1, 600);
  std::vector<double> seconds(*rc::gen::inRange(1, 9));
  for (double& own : seconds) own = *rc::gen::inRange(0, 2000) / 100.0;
  const Steps steps = deal_block(left, most, near(seconds));
  const std::uint64_t total = std::reduce(steps.begin(), steps.end());
  RC_ASSERT(total > 0U && total <= left && total <= most);
}

TEST(Blocks, ATeamTakesAStepForEachOfTheBlocksBatches) {
  EXPECT_THAT(cut_batches(3, 3, 1), ElementsAre(1, 1, 1));
  EXPECT_THAT(cut_batches(3, 6, 2), ElementsAre(2, 2, 2));
  EXPECT_THAT(cut_batches(4, 6, 2), ElementsAre(1, 2, 1, 2));
  EXPECT_THAT(cut_batches(1, 6, 2), ElementsAre(2));
}

TEST(Blocks, MomentumIsCntksForEqualTeams) {
  EXPECT_DOUBLE_EQ(block_momentum(Steps{7}, 100), 0);
  EXPECT_DOUBLE_EQ(block_momentum(Steps{7, 7, 7, 7}, 100), 0.75);
  EXPECT_NEAR(block_momentum(Steps{500, 1}, 100), 0, 0.01);
}

TEST(Blocks, MomentumRisesOverTheFirstMerges) {
  EXPECT_DOUBLE_EQ(block_momentum(Steps{7, 7, 7, 7}, 0), 0);
  EXPECT_DOUBLE_EQ(block_momentum(Steps{7, 7, 7, 7}, 3), 0.5);
  EXPECT_DOUBLE_EQ(block_momentum(Steps{7, 7, 7, 7}, 9), 0.75);
}

}  // namespace
}  // namespace shoal::sync
