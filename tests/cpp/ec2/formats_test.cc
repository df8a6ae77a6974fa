#include "ec2/formats.h"

#include <gtest/gtest.h>

#include <cmath>

namespace shoal::ec2 {
namespace {

// A fleet.json as a release stored it, so never to be edited.
constexpr const char* kVersion1 = R"(
    {"version":1,"id":"0123456789abcdef01234567","submission":"20270102-102915-16d1","wheel":"",
    "holder":{"token":"","host":"","pid":0},"beat":1798885755.5,"tick":15.0,"grace":120.0,
    "notice":{"generation":1,"head":"192.0.2.1","stop":true,"over":false,"redundancy":1,
    "drain":["i-1"],"affordable_until":null},"regions":{"us-east-1":"ami-1"},
    "nodes":{"i-1":{"id":"i-1","role":"worker","region":"us-east-1","zone":"us-east-1a",
    "type":"g5.xlarge","purchase":"on-demand","generation":1,"launched":1798885000.0,"serial":2,
    "listed":1798885750.0,"ended":false}},"progress":{"generation":1,"at":1798885750.0,
    "steps":40,"saved_steps":30,"state":"stopped","reason":""},"controller":"its own text",
    "decided":1798885755.0,"summary":{"spent":2.5,"hourly":1.25,"budget":3.0,"deadline":null,
    "expected_end":null,"fleet":"1 g5.xlarge","total_steps":100,"interruptions":3,"moves":0},
    "ending":{"kind":"out_of_budget","reason":"spent"},"cut_short":null})";

TEST(FleetState, ReadsVersion1) {
  const State state = read_state(kVersion1, "fleet.json");
  EXPECT_EQ(state.id, "0123456789abcdef01234567");
  EXPECT_TRUE(state.notice.stop);
  EXPECT_TRUE(std::isinf(state.notice.affordable_until));
  EXPECT_EQ(state.regions.at("us-east-1"), "ami-1");
  EXPECT_EQ(state.nodes.at("i-1").node.purchase, spot::Purchase::OnDemand);
  EXPECT_EQ(state.nodes.at("i-1").node.pool.zone, "us-east-1a");
  EXPECT_EQ(state.progress.saved_steps, 30);
  EXPECT_EQ(state.controller, "its own text");
  EXPECT_EQ(state.summary.spent, 2.5);
  EXPECT_EQ(state.summary.budget, 3.0);
  EXPECT_EQ(state.ending.value_or(spot::Ending{}).kind, spot::Ending::Kind::OutOfBudget);
}

}  // namespace
}  // namespace shoal::ec2
