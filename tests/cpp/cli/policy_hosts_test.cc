// The policy of one launcher among several.
#include "cli/policy_fixture.h"

namespace shoal::cli {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using wire::Outcome;

TEST_F(PolicyTest, TheStoresLauncherOutlivesItsWorkersWhileOthersTrain) {
  place.others_train = true;
  train(1, 0);
  exit(0, kKilled);
  EXPECT_EQ(after(24h), std::nullopt);
  EXPECT_THAT(effects(), ElementsAre("expect 0"));
  verdict(Outcome::Lost);
  EXPECT_EQ(after(0s), std::nullopt);
  EXPECT_THAT(effects(), ElementsAre("go back with 0"));
  verdict(Outcome::Finished);
  EXPECT_EQ(after(0s), Ending::Finished);
}

TEST_F(PolicyTest, OneExceptionOnAHostOfOneWorkerIsNotTheScripts) {
  place = {.holds_store = false, .others_train = true};
  first_worker = 5;
  train(1, 1);
  exit(0, kRaised);
  EXPECT_THAT(effects(), ElementsAre("start 0"));
  commit(2);
  exit(0, kRaised);
  EXPECT_THAT(effects(), ElementsAre("halt"));
  policy->on_dismissed("the job goes on");
  const Conclusion conclusion = policy->advance().value();
  EXPECT_EQ(conclusion.ending, Ending::Left);
  EXPECT_EQ(conclusion.reason, "worker 5 exited with status 1, and the job goes on");
}

TEST_F(PolicyTest, ASignalDoesNotCutShortTheSavingThatTheWorkersBegan) {
  train(1, 0);
  exit(0, kToldToStop);
  policy->on_interrupt();
  EXPECT_EQ(after(1min), std::nullopt);
  verdict(Outcome::Stopped);
  EXPECT_EQ(after(0s), Ending::Stopped);
}

TEST_F(PolicyTest, ALeaderThatFailsAfterTheLoopFailsEveryHost) {
  train(1, 0);
  end_loop();
  exit(0, kRaised);
  ASSERT_EQ(told_of_leader, "the leader, worker 0, exited with status 1");

  launch(0, 0);
  policy->on_leader({{}, MemberId{1}, "", 0}, true);
  verdict(Outcome::Finished);
  EXPECT_EQ(after(1s), std::nullopt);
  policy->on_leaders_fate(*told_of_leader);
  EXPECT_EQ(after(0s), Ending::FailedAfterLoop);
  EXPECT_THAT(effects(), IsEmpty());
}

TEST_F(PolicyTest, AnAdoptedWorkerCannotGoBack) {
  place.starts_workers = false;
  train(1, 0);
  verdict(Outcome::Lost);
  exit(0, kDone);
  EXPECT_EQ(after(0s), Ending::Lost);
  EXPECT_THAT(effects(), IsEmpty());
}

}  // namespace
}  // namespace shoal::cli
