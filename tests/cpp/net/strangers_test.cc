#include "net/strangers.h"

#include "net/fixture.h"

namespace shoal::net {
namespace {

TEST(Strangers, TheHostWithMostLosesItsOldest) {
  std::vector<Stranger> strangers{{LinkId{1}, "member"}, {LinkId{2}, "flood"}};
  EXPECT_EQ(first_to_go(strangers), LinkId{1});
  strangers.push_back({LinkId{3}, "flood"});
  EXPECT_EQ(first_to_go(strangers), LinkId{2});
}

TEST(Strangers, AFloodIsReportedAsABurstAndThenAsCounts) {
  Loop loop;
  Peer peer(loop);
  StrangerReports reports(peer);
  const Time start = Time{} + std::chrono::hours(1);
  for (int i = 0; i < StrangerReports::kBurst + 1000; ++i) reports.report("garbage", start);
  EXPECT_EQ(peer.strangers, std::vector<std::string>(StrangerReports::kBurst, "garbage"));
  peer.strangers.clear();
  for (int i = 0; i < 2; ++i) reports.report("more", start + StrangerReports::kInterval);
  EXPECT_THAT(peer.strangers, testing::ElementsAre("more (and 1000 more since the last report)"));
}

}  // namespace
}  // namespace shoal::net
