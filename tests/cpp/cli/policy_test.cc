#include "cli/policy_fixture.h"

namespace shoal::cli {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using wire::Outcome;

TEST_F(PolicyTest, RestartsEachWorkerUpToTheLimit) {
  train(3, 1);
  exit(1, kKilled);
  exit(2, kKilled);
  exit(1, kKilled);
  EXPECT_THAT(effects(), ElementsAre("start 1", "start 2", "expect 2"));
}

TEST_F(PolicyTest, DoesNotRestartWorkersThatLeave) {
  launch(3, 3);
  exit(1, kDone);
  exit(2, kToldToStop);
  EXPECT_THAT(effects(), ElementsAre("expect 2", "expect 1"));
}

TEST_F(PolicyTest, TwoExceptionsWithoutProgressFailTheJobOnce) {
  train(3, 3);
  exit(0, kRaised);
  commit(1);
  exit(1, kRaised);
  exit(2, kRaised);
  EXPECT_THAT(effects(), ElementsAre("start 0", "halt"));
  verdict(Outcome::Lost);
  EXPECT_EQ(after(2s), std::nullopt);
  EXPECT_THAT(effects(), ElementsAre("kill 0"));
  exit(0, kKilled);
  EXPECT_EQ(after(0s), Ending::Raised);
}

TEST_F(PolicyTest, ExceptionsWithProgressBetweenAreBadLuck) {
  train(2, 3);
  exit(0, kRaised);
  commit(2);
  exit(1, kRaised);
  EXPECT_THAT(effects(), ElementsAre("start 0", "start 1"));
}

TEST_F(PolicyTest, TheOnlyWorkersExceptionFailsTheJobWhicheverIsHeardFirst) {
  train(1, 3);
  exit(0, kRaised);
  EXPECT_THAT(effects(), ElementsAre("halt"));
  verdict(Outcome::Stopped);
  EXPECT_EQ(after(0s), Ending::Raised);

  for (const Outcome outcome : {Outcome::Stopped, Outcome::Lost}) {
    train(1, 3);
    if (outcome == Outcome::Lost) lose(0);
    verdict(outcome);
    EXPECT_EQ(after(1s), std::nullopt);
    exit(0, kRaised);
    EXPECT_EQ(after(0s), Ending::Raised);
    EXPECT_THAT(effects(), IsEmpty());
  }
}

TEST_F(PolicyTest, FinishesWhoeverDiedAndKillsOnlyThoseThatWillNotExit) {
  train(4, 3);
  lose(1);  // frozen
  goodbye(3);
  end_loop();
  exit(2, kRaised);
  verdict(Outcome::Finished);
  EXPECT_EQ(after(1h), std::nullopt);
  EXPECT_THAT(effects(), ElementsAre("expect 3", "kill 1"));
  exit(1, kKilled);
  exit(3, kDone);
  exit(0, kDone);
  EXPECT_EQ(after(0s), Ending::Finished);
  EXPECT_THAT(effects(), ElementsAre("mark finished"));
}

TEST_F(PolicyTest, ALeaderThatFailsAfterTheLoopFailsTheRun) {
  train(1, 3);
  end_loop();
  verdict(Outcome::Finished);
  exit(0, kRaised);
  EXPECT_EQ(after(0s), Ending::FailedAfterLoop);
  EXPECT_THAT(effects(), IsEmpty());
}

TEST_F(PolicyTest, ALossAfterTheLoopDoesNotGoBack) {
  train(1, 3);
  end_loop();
  lose(0);
  verdict(Outcome::Lost);
  exit(0, kKilled);
  EXPECT_EQ(after(0s), Ending::FailedAfterLoop);
  EXPECT_THAT(effects(), IsEmpty());
}

TEST_F(PolicyTest, GoesBackWithTheLivingAndTheDeadThatHaveRestarts) {
  train(4, 1);
  exit(1, kKilled);
  join(1);
  exit(3, kToldToStop);
  effects();
  lose(1);
  lose(2);
  verdict(Outcome::Lost);
  exit(1, kKilled);
  exit(2, kKilled);
  EXPECT_EQ(after(1s), std::nullopt);
  exit(0, kKilled);
  EXPECT_EQ(after(0s), std::nullopt);
  EXPECT_THAT(effects(), ElementsAre("kill 0", "go back with 2", "start 0", "start 2"));
  exit(2, kKilled);
  exit(0, kKilled);
  EXPECT_THAT(effects(), ElementsAre("expect 1", "start 0"));
}

TEST_F(PolicyTest, ALossWithNobodyLeftEndsTheRunWhicheverIsHeardFirst) {
  for (const bool verdict_first : {false, true}) {
    train(2, 0);
    lose(0);
    if (verdict_first) verdict(Outcome::Lost);
    exit(0, kKilled);
    exit(1, kKilled);
    if (!verdict_first) verdict(Outcome::Lost);
    EXPECT_EQ(after(0s), Ending::Lost);
  }
}

TEST_F(PolicyTest, DoesNotGoBackForEver) {
  train(1, 3);
  std::optional<Ending> ending;
  int losses = 0;
  for (; !ending && losses < 100; ++losses) {
    lose(0);
    verdict(Outcome::Lost);
    after(2s);
    exit(0, kKilled);
    ending = after(0s);
    join(0);
  }
  EXPECT_EQ(ending, Ending::Failed);
  EXPECT_EQ(losses, 4);
}

TEST_F(PolicyTest, WorkersThatAllDieBeforeJoiningFailTheRun) {
  launch(1, 0);
  exit(0, kKilled);
  verdict(Outcome::Stopped);
  EXPECT_EQ(after(0s), Ending::AllDied);
}

TEST_F(PolicyTest, NoticesAScriptWithoutAJob) {
  launch(2, 3);
  exit(0, kDone);
  exit(1, kDone);
  EXPECT_THAT(effects(), ElementsAre("expect 1", "halt"));
  verdict(Outcome::Stopped);
  EXPECT_EQ(after(0s), Ending::NoJob);
}

TEST_F(PolicyTest, AnInterruptWaitsForTheVerdictAndASecondDoesNot) {
  for (const bool again : {false, true}) {
    train(2, 3);
    policy->on_interrupt();
    exit(0, kRaised);
    EXPECT_EQ(after(1min), std::nullopt);
    EXPECT_THAT(effects(), ElementsAre("halt"));
    again ? policy->on_interrupt() : verdict(Outcome::Stopped);
    after(1s);
    EXPECT_THAT(effects(), IsEmpty());
    after(1s);
    EXPECT_THAT(effects(), ElementsAre("kill 1"));
    exit(1, kKilled);
    EXPECT_EQ(after(0s), Ending::Stopped);
  }
}

TEST_F(PolicyTest, AFailedVerdictKeepsItsReason) {
  train(1, 3);
  verdict(Outcome::Failed);
  exit(0, kRaised);
  EXPECT_EQ(after(0s), Ending::Failed);
  EXPECT_EQ(policy->advance().value().reason, "why");
}

}  // namespace
}  // namespace shoal::cli
