// A policy with pretended workers, whose effects are recorded as words.
#pragma once

#include <gmock/gmock.h>

#include <utility>

#include "cli/policy.h"

namespace shoal::cli {

inline constexpr platform::Exit kDone{};
inline constexpr platform::Exit kRaised{.status = 1};
inline constexpr platform::Exit kToldToStop{.status = 75};
inline constexpr platform::Exit kKilled{.signal = 9};

class PolicyTest : public ::testing::Test, private Effects {
 protected:
  using Words = std::vector<std::string>;

  void launch(unsigned workers, unsigned restarts) {
    policy = std::make_unique<Policy>(WorkerRange{first_worker, workers}, restarts,
                                      static_cast<Effects&>(*this));
    members_.assign(workers, {});
    policy->start();
    effects();
  }

  // All have joined, worker 0 leads, and a step is done.
  void train(unsigned workers, unsigned restarts) {
    launch(workers, restarts);
    for (unsigned worker = 0; worker < workers; ++worker) join(worker);
    policy->on_leader(members_[0], false);
    commit(1);
  }

  void join(unsigned worker) {
    members_[worker].id = MemberId{++last_member_};
    members_[worker].worker = static_cast<int>(first_worker + worker);
    policy->on_joined(members_[worker]);
  }
  void lose(unsigned worker) { policy->on_left(members_[worker], false, "it was silent"); }
  void goodbye(unsigned worker) { policy->on_left(members_[worker], true, "it left"); }
  void end_loop() { policy->on_leader(members_[0], true); }
  void exit(unsigned worker, platform::Exit how) { policy->on_exit(worker, how); }
  void verdict(wire::Outcome outcome) {
    policy->on_verdict({{}, outcome, outcome == wire::Outcome::Finished ? "" : "why"});
  }
  void commit(unsigned steps) {
    while (steps-- > 0) policy->on_commit(++step_);
  }

  std::optional<Ending> after(Duration span) {
    now_ += span;
    const auto conclusion = policy->advance();
    return conclusion ? std::optional(conclusion->ending) : std::nullopt;
  }

  // Since the last call.
  Words effects() { return std::exchange(effects_, {}); }

  std::unique_ptr<Policy> policy;
  Standing place;
  std::optional<std::string> told_of_leader;
  unsigned first_worker = 0;

 private:
  [[nodiscard]] Time now() const override { return now_; }
  [[nodiscard]] Standing standing() const override { return place; }
  void say(const std::string& /*text*/) override {}
  void start_worker(unsigned worker) override { record("start", worker); }
  void kill_worker(unsigned worker) override { record("kill", worker); }
  void expect_workers(unsigned count) override { record("expect", count); }
  void halt() override { effects_.emplace_back("halt"); }
  void mark_finished() override { effects_.emplace_back("mark finished"); }
  void tell_leaders_fate(const std::string& trouble) override { told_of_leader = trouble; }
  void go_back(unsigned workers) override { record("go back with", workers); }
  void record(const std::string& what, unsigned number) {
    effects_.push_back(what + ' ' + std::to_string(number));
  }

  Words effects_;
  Time now_;
  std::vector<wire::MemberInfoT> members_;
  std::uint32_t last_member_ = 0;
  std::uint64_t step_ = 0;
};

}  // namespace shoal::cli
