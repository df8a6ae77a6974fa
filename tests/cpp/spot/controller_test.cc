// The controller against scripted answers. tests/cpp/spot_sim runs it through whole jobs.
#include "sched/spot/controller.h"

#include <gmock/gmock.h>

#include "base/error.h"
#include "sched/spot/memory.h"
#include "spot/markets.h"

namespace shoal::spot {
namespace {

using testing::HasSubstr;

class Steering : public testing::Test {
 protected:
  Steering() { terms.least_workers = 8; }

  void start(const std::string& saved = "") {
    controller = std::make_unique<Controller>(terms, market, sight.now, saved);
  }

  // One round of decisions, `later` seconds on.
  Orders round(Seconds later = kTick) {
    sight.now += later;
    for (;;) {
      Orders orders = controller->decide(sight);
      std::erase_if(sight.nodes, [&](const Node& node) {
        return std::ranges::count(orders.terminate, node.id) +
                   std::ranges::count(orders.drain, node.id) >
               0;
      });
      if (!orders.launch) return orders;
      const Launch& launch = launches.emplace_back(*orders.launch);
      Answer answer{launch.serial, {}, refuse(launch), "said AWS"};
      for (int i = 0; answer.refusal == Answer::Refusal::None && i < launch.count; ++i) {
        answer.ids.push_back(fmt::format("i-{}-{}", launch.serial, i));
        sight.nodes.push_back({answer.ids.back(), launch.role, launch.pool, launch.purchase,
                               launch.generation, sight.now});
      }
      controller->answer(answer);
    }
  }

  void set_all(Node::State state) {
    for (Node& node : sight.nodes) node.state = state;
  }

  void run() {
    start();
    round();
    set_all(Node::State::Working);
    sight.progress = {.generation = round().generation, .at = sight.now, .steps = 1};
  }

  int workers_in(const Pool& pool) const {
    return static_cast<int>(std::ranges::count(sight.nodes, pool, &Node::pool));
  }

  Market market = small_market();
  Terms terms = small_job();
  Sight sight{.now = kNow};
  std::function<Answer::Refusal(const Launch&)> refuse = [](const Launch&) {
    return Answer::Refusal::None;
  };
  std::vector<Launch> launches;
  std::unique_ptr<Controller> controller;
};

TEST_F(Steering, AsksAgainWithTheSameSerialAfterACrash) {
  start();
  const Launch first = *controller->decide(sight).launch;
  start(controller->save());
  const Launch again = *controller->decide(sight).launch;
  EXPECT_EQ(std::tie(first.serial, first.pool, first.count, first.setup),
            std::tie(again.serial, again.pool, again.count, again.setup));
}

TEST_F(Steering, ReplacesANodeAsSoonAsItIsWarned) {
  run();
  sight.nodes[0].state = Node::State::Warned;
  round();
  EXPECT_EQ(launches.back().count, 1);
  EXPECT_EQ(workers_in(kEastA), 9);
  sight.nodes.erase(sight.nodes.begin());
  round();
  EXPECT_EQ(workers_in(kEastA), 8);
  EXPECT_EQ(controller->account().interruptions, 1);
}

TEST_F(Steering, TriesTheNextPoolAndPaysForNoHeadMeanwhile) {
  refuse = [](const Launch& launch) {
    return launch.pool.region == "us-east-1" ? Answer::Refusal::Quota : Answer::Refusal::None;
  };
  start();
  round();
  EXPECT_EQ(workers_in(kWest), 8);
  EXPECT_EQ(std::ranges::count(launches, Role::Head, &Launch::role), 1);
}

TEST_F(Steering, WaitsForSpotNodesIfThereIsNoDeadline) {
  refuse = [](const Launch& launch) {
    return launch.purchase == Purchase::Spot ? Answer::Refusal::Capacity : Answer::Refusal::None;
  };
  start();
  for (int i = 0; i < 240; ++i) round();
  EXPECT_THAT(sight.nodes, testing::IsEmpty());
  EXPECT_LE(launches.size(), 3 * 61);
  refuse = [](const Launch&) { return Answer::Refusal::None; };
  for (int i = 0; i < 9; ++i) round();
  EXPECT_EQ(sight.nodes.size(), 9);
}

TEST_F(Steering, BorrowsFromAnotherZoneOnlyIfItsFeesAreSmall) {
  for (const double parameters : {1e4, 1e7}) {
    terms.parameters = parameters;
    sight = {.now = kNow};
    refuse = [](const Launch&) { return Answer::Refusal::None; };
    run();
    refuse = [](const Launch& launch) {
      return launch.pool == kEastA ? Answer::Refusal::Capacity : Answer::Refusal::None;
    };
    sight.nodes.erase(sight.nodes.begin(), sight.nodes.begin() + 3);
    round();
    EXPECT_EQ(workers_in(kEastB), parameters < 1e6 ? 3 : 0);
  }
}

TEST_F(Steering, BorrowsNoMoreWhileItLetsDearOnesGo) {
  terms.parameters = 1e7;
  run();
  refuse = [](const Launch& launch) {
    return launch.pool == kEastA ? Answer::Refusal::Capacity : Answer::Refusal::None;
  };
  sight.nodes.erase(sight.nodes.begin(), sight.nodes.begin() + 3);
  round();
  sight.nodes.push_back({"i-dear", Role::Worker, kEastB, Purchase::Spot, 1, sight.now});
  const Orders orders = controller->decide(sight);
  EXPECT_THAT(orders.terminate, testing::ElementsAre("i-dear"));
  EXPECT_FALSE(orders.launch);
}

TEST_F(Steering, EndsWhatItLaunchedAfterAFatalRefusal) {
  refuse = [](const Launch& launch) {
    return launch.role == Role::Head ? Answer::Refusal::Fatal : Answer::Refusal::None;
  };
  start();
  round();
  const auto ending = round().ending;
  ASSERT_TRUE(ending);
  EXPECT_EQ(ending->kind, Ending::Kind::Failed);
  EXPECT_EQ(ending->reason, "said AWS");
  EXPECT_THAT(sight.nodes, testing::IsEmpty());
}

TEST_F(Steering, GivesUpOnNodesThatKeepBreaking) {
  start();
  Orders orders;
  for (int i = 0; i < 12 && !orders.ending; ++i) {
    orders = round();
    set_all(Node::State::Broken);
    for (Node& node : sight.nodes) node.reason = "pip failed";
  }
  ASSERT_TRUE(orders.ending);
  EXPECT_THAT(orders.ending->reason, HasSubstr("pip failed"));
}

TEST_F(Steering, GivesUpOnAJobThatTakesNoStep) {
  run();
  Orders orders;
  while (!orders.ending && sight.now < kNow + 4 * kHour) orders = round(60);
  ASSERT_TRUE(orders.ending);
  EXPECT_THAT(orders.ending->reason, HasSubstr("no further"));
}

TEST_F(Steering, DoesNotTakeOneEarlyStepOfFewForSpeed) {
  terms.batch *= terms.steps / 300;
  terms.steps = 300;
  run();
  round();
  round();
  const auto step_time = [this] {
    return (controller->account().expected_end.value_or(0) - sight.now) /
           static_cast<double>(terms.steps - sight.progress.steps);
  };
  const Seconds planned = step_time();
  for (int step = 0; step < 10; ++step) {
    const Seconds later = step == 6 ? kTick : planned;
    sight.progress.at = sight.now + later;
    ++sight.progress.steps;
    round(later);
  }
  EXPECT_GE(step_time(), 0.999 * planned);
}

TEST_F(Steering, ResumesOnNewNodesWhenTheHeadIsGone) {
  run();
  sight.nodes.pop_back();
  EXPECT_EQ(round().generation, 2);
  EXPECT_EQ(std::ranges::count(sight.nodes, 2, &Node::generation), 9);
  EXPECT_EQ(sight.nodes.size(), 9);
}

TEST_F(Steering, EndsNoNodeBeforeACancelledJobHasSavedAndThenResumes) {
  run();
  controller->cancel();
  EXPECT_TRUE(round().stop);
  EXPECT_EQ(sight.nodes.size(), 9);
  sight.progress.state = Progress::State::Stopped;
  round();
  EXPECT_EQ(round().ending->kind, Ending::Kind::Cancelled);

  const Dollars spent = controller->account().spent;
  const std::int64_t serial = launches.back().serial;
  sight.now += kDay;
  start(controller->save());
  EXPECT_EQ(controller->account().spent, spent);
  EXPECT_FALSE(round().stop);
  EXPECT_EQ(sight.nodes.size(), 9);
  EXPECT_EQ(launches.back().serial, serial + 2);
}

TEST_F(Steering, BillsALongAbsenceOnlyForNodesThatAreStillThere) {
  run();
  const Dollars hourly = controller->account().hourly;
  const std::string saved = controller->save();
  start(saved);
  round(kDay);
  EXPECT_NEAR(controller->account().spent, 24 * hourly, 0.02 * 24 * hourly);
  start(saved);
  sight.nodes.clear();
  EXPECT_FALSE(round().stop);
  EXPECT_LT(controller->account().spent, 1.1 * hourly);
  EXPECT_EQ(controller->account().interruptions, 0);
}

// As a release stored it, so never to be edited.
constexpr const char* kVersion1 = R"(
    {"advanced_at":86400045.0,"asked":null,"began":86400000.0,"broken":0,
    "current":{"has_head":true,"mix":{"on_demand":0,"spot":4,"total":4},"most_redundancy":0,
    "number":1,"pool":{"region":"us-east-1","type":"g.one","zone":"us-east-1a"},"rescues":false,
    "setup":{"head":{"region":"us-east-1","type":"head","zone":"us-east-1a"},
    "placement":"spread","redundancy":0,"snapshot_every":60.0,"sync":"exact"},"stopping":false},
    "ended":false,"ending":null,"experience":{"bursts":0,"losses":0,"started":4,"startups":60.0,
    "steps_modelled":0.0,"steps_seen":0.0,"supplies":[[[{"region":"us-east-1","type":"g.one",
    "zone":"us-east-1a"},"spot"],{"level":0,"level_seconds":240.0,"losses":0,
    "node_seconds":120.0,"retry_at":0.0,"short_at":0.0,"watched":30.0}],[[{"region":"us-east-1",
    "type":"head","zone":"us-east-1a"},"on-demand"],{"level":0,"level_seconds":0.0,"losses":0,
    "node_seconds":30.0,"retry_at":0.0,"short_at":0.0,"watched":0.0}]],"unwarned":0},
    "furthest":40,"generations":1,"moves":0,"next":null,"nodes":{"i-1-0":{"dismissed":false,
    "generation":1,"launched":86400015.0,"pool":{"region":"us-east-1","type":"g.one",
    "zone":"us-east-1a"},"purchase":"spot","role":"worker","state":"working"},
    "i-1-1":{"dismissed":false,"generation":1,"launched":86400015.0,
    "pool":{"region":"us-east-1","type":"g.one","zone":"us-east-1a"},"purchase":"spot",
    "role":"worker","state":"working"},"i-1-2":{"dismissed":false,"generation":1,
    "launched":86400015.0,"pool":{"region":"us-east-1","type":"g.one","zone":"us-east-1a"},
    "purchase":"spot","role":"worker","state":"working"},"i-1-3":{"dismissed":false,
    "generation":1,"launched":86400015.0,"pool":{"region":"us-east-1","type":"g.one",
    "zone":"us-east-1a"},"purchase":"spot","role":"worker","state":"working"},
    "i-2-0":{"dismissed":false,"generation":1,"launched":86400015.0,
    "pool":{"region":"us-east-1","type":"head","zone":"us-east-1a"},"purchase":"on-demand",
    "role":"head","state":"working"}},"progress":{"at":86400030.0,"generation":1,"reason":"",
    "saved_steps":30,"state":"live","steps":40},"seen_at":86400045.0,"serial":2,
    "spent":0.05245670882929136,"stop_by":0.0,"version":1})";

TEST_F(Steering, ReadsVersion1) {
  const Memory memory = memory_from(kVersion1);
  EXPECT_NEAR(memory.spent, 0.0525, 1e-4);
  EXPECT_EQ(memory.progress.saved_steps, 30);
  EXPECT_EQ(memory.experience.supplies.size(), 2U);
  EXPECT_EQ(memory.nodes.at("i-2-0").role, Role::Head);
  EXPECT_EQ(memory.nodes.at("i-1-3").purchase, Purchase::Spot);
  EXPECT_EQ(memory.nodes.at("i-1-3").state, Node::State::Working);

  terms.least_workers = 2;
  sight = {.now = memory.seen_at, .progress = memory.progress};
  for (const auto& [id, n] : memory.nodes) {
    sight.nodes.push_back({id, n.role, n.pool, n.purchase, n.generation, n.launched, n.state});
  }
  start(kVersion1);
  EXPECT_EQ(round().generation, 1);
  EXPECT_EQ(sight.nodes.size(), 5U);
  EXPECT_TRUE(launches.empty());
}

TEST_F(Steering, RefusesStateThatItCannotRead) {
  EXPECT_THAT(failure_of([&] { start(R"({"version": 2})"); }), HasSubstr("upgrade"));
  EXPECT_THAT(failure_of([&] { start(R"({"version": 1})"); }), HasSubstr("damaged"));
  EXPECT_THAT(failure_of([&] { start(R"({"version": 0})"); }), HasSubstr("damaged"));
}

}  // namespace
}  // namespace shoal::spot
