#include "cli/policy.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "cli/commands.h"

namespace shoal::cli {
namespace {

using namespace std::chrono_literals;
using wire::Outcome;

constexpr Duration kGrace = 2s;
// Python with PyTorch can take this long between its goodbye and its exit status.
constexpr Duration kExitGrace = 30s;
// Workers that were killed together are all seen to die within this time.
constexpr Duration kBurst = 250ms;
constexpr Duration kLongestHalt = 10min;
constexpr Duration kForever = Duration::max();
constexpr unsigned kMostFruitlessRollbacks = 3;

bool has_left(const platform::Exit& exit) {
  return exit.signal == 0 && (exit.status == 0 || exit.status == kExitStopped);
}

bool has_raised(const platform::Exit& exit) { return exit.signal == 0 && !has_left(exit); }

std::string name_of(const wire::MemberInfoT& member) {
  return member.worker >= 0 ? fmt::format("worker {}", member.worker)
                            : fmt::format("server {}", number_of(member.id));
}

}  // namespace

Policy::Policy(WorkerRange range, unsigned restarts, Effects& effects)
    : effects_(effects), range_(range), most_restarts_(restarts), workers_(range.count) {}

void Policy::start() {
  for (unsigned index = 0; index < workers_.size(); ++index) start_worker(index);
}

void Policy::on_joined(const wire::MemberInfoT& member) {
  if (training_began_ && phase_ == Phase::Training) effects_.say(name_of(member) + " joined");
  if (Worker* worker = worker_of(member)) {
    anyone_joined_ = true;
    worker->life.presence = Presence::Member;
    worker->life.member = member.id;
  }
}

void Policy::on_left(const wire::MemberInfoT& member, bool warned, const std::string& reason) {
  if (!warned && !verdict_) effects_.say(fmt::format("lost {}: {}", name_of(member), reason));
  if (!warned && !verdict_ && loop_ended_ && member.id == leader_ && !leaders_fate_) {
    leaders_fate_ = fmt::format("the leader, {}, was lost: {}", name_of(member), reason);
  }
  // The store may notice a death after the worker has been started again.
  if (Worker* worker = worker_of(member); worker != nullptr && worker->life.member == member.id) {
    worker->life.presence = warned ? Presence::SaidGoodbye : Presence::GivenUp;
  }
}

void Policy::on_commit(std::uint64_t step) {
  training_began_ = true;
  if (commits_since_exception_) ++*commits_since_exception_;
  if (step > furthest_step_) {
    furthest_step_ = step;
    fruitless_rollbacks_ = 0;
  }
}

void Policy::on_leader(const wire::MemberInfoT& leader, bool loop_ended) {
  leader_ = leader.id;
  leader_is_ours_ = range_.find(leader.worker).has_value();
  leaders_fate_.reset();
  const bool goes_on = std::exchange(loop_ended_, loop_ended) && !loop_ended;
  // Those that died between two loops are needed after all.
  for (unsigned index = 0; goes_on && phase_ == Phase::Training && index < workers_.size();
       ++index) {
    const Life& life = workers_[index].life;
    if (!life.running && !has_left(life.exit) && may_restart(index)) start_worker(index);
  }
  for (Worker& worker : workers_) worker.life.leads = worker.life.member == leader.id;
}

void Policy::on_verdict(const wire::VerdictT& verdict) {
  verdict_ = verdict;
  for (Worker& worker : workers_) {
    const Presence presence = worker.life.presence;
    worker.life.gone_before_verdict =
        presence == Presence::SaidGoodbye || presence == Presence::GivenUp;
  }
  if (verdict.outcome == Outcome::Finished && !verdict.reason.empty()) effects_.say(verdict.reason);
  const bool goes_back = verdict.outcome == Outcome::Lost && phase_ == Phase::Training &&
                         !loop_ended_ && effects_.standing().starts_workers;
  if (goes_back) effects_.say("the job lost more than its redundancy covers: " + verdict.reason);
  enter(goes_back ? Phase::GoingBack : Phase::Closing);
}

void Policy::on_dismissed(const std::string& reason) {
  dismissed_ = true;
  on_verdict({{}, Outcome::Stopped, reason});
}

void Policy::on_exit(unsigned worker, const platform::Exit& exit) {
  Life& life = workers_.at(worker).life;
  life.running = false;
  life.exit = exit;
  if (life.leads && loop_ended_) effects_.tell_leaders_fate(trouble_of_leader(worker));
  if (phase_ == Phase::Training) {
    exit_in_training(worker);
  } else if (phase_ == Phase::GoingBack) {
    exit_while_going_back(worker);
  } else if (has_raised(exit) && interrupts_ == 0) {
    // A worker says goodbye before it exits, so the verdict can arrive before its cause is known.
    blame(Ending::Raised, worker);
  }
}

void Policy::on_interrupt() {
  ++interrupts_;
  if (phase_ == Phase::Training) {
    const Standing standing = effects_.standing();
    effects_.say(fmt::format("{} first (interrupt again to skip that)",
                             standing.holds_store || !standing.others_train
                                 ? "stopping: saving the job"
                                 : "leaving: handing this host's state over"));
    halt();
  } else if (phase_ == Phase::GoingBack || (phase_ == Phase::Halting && interrupts_ > 1)) {
    enter(Phase::Closing);
  }
}

std::optional<Conclusion> Policy::advance() {
  if (phase_ == Phase::Halting && effects_.now() - phase_began_ >= kLongestHalt) {
    effects_.say("the job did not save itself in time");
    enter(Phase::Closing);
  }
  if (phase_ == Phase::Training || phase_ == Phase::Halting) return std::nullopt;

  for (unsigned index = 0; index < workers_.size(); ++index) {
    Life& life = workers_[index].life;
    if (life.running && !life.killed && effects_.now() - phase_began_ >= grace_of(life)) {
      life.killed = true;
      effects_.kill_worker(index);
    }
  }
  if (running() > 0) return std::nullopt;
  if (phase_ == Phase::GoingBack) go_back();
  if (phase_ != Phase::Closing || awaits_leaders_fate()) return std::nullopt;
  // A script that failed may have been in the middle of its work, so its job stays resumable; and
  // so does one whose last snapshot failed, which the verdict's reason says.
  Conclusion conclusion = conclude();
  if (conclusion.ending == Ending::Finished && verdict_->reason.empty()) effects_.mark_finished();
  return conclusion;
}

Policy::Worker* Policy::worker_of(const wire::MemberInfoT& member) {
  const std::optional<unsigned> index = range_.find(member.worker);
  return index ? &workers_[*index] : nullptr;
}

unsigned Policy::running() const {
  return static_cast<unsigned>(
      std::ranges::count_if(workers_, [](const Worker& worker) { return worker.life.running; }));
}

void Policy::start_worker(unsigned index) {
  workers_[index].life = {.running = true};
  workers_[index].goes_back = false;
  effects_.start_worker(index);
}

void Policy::enter(Phase phase) {
  phase_ = phase;
  phase_began_ = effects_.now();
}

void Policy::halt() {
  enter(Phase::Halting);
  effects_.halt();
}

void Policy::exit_in_training(unsigned index) {
  const platform::Exit exit = workers_[index].life.exit;
  const Standing standing = effects_.standing();
  const bool was_last = running() == 0 && !standing.others_train;
  if (has_left(exit)) {
    if (!loop_ended_ && training_began_ && !was_last) {
      effects_.say(fmt::format("worker {} left", range_.first + index));
    }
  } else if (loop_ended_) {
    effects_.say(fate_of(index) + " after the training loop");
    if (has_raised(exit) && running() == 0) blame(Ending::Raised, index);
  } else if (ends_the_job(index, was_last)) {
    return halt();
  } else if (may_restart(index)) {
    return start_worker(index);
  }

  // The store stays for as long as any host trains.
  if (running() > 0 || (standing.holds_store && !was_last))
    return effects_.expect_workers(running());
  if (!has_left(exit)) blame(Ending::AllDied, index);
  halt();
}

void Policy::exit_while_going_back(unsigned index) {
  Worker& worker = workers_[index];
  const Life& life = worker.life;
  const bool ended_by_verdict = life.exit.signal == 0 && !life.gone_before_verdict;
  if (life.gone_before_verdict && life.presence == Presence::SaidGoodbye &&
      (life.killed || has_left(life.exit))) {
    return;  // it was leaving anyway
  }
  if (life.killed || ended_by_verdict || has_left(life.exit)) {
    worker.goes_back = true;
  } else if (ends_the_job(index, workers_.size() == 1 && !effects_.standing().others_train)) {
    enter(Phase::Closing);
  } else {
    worker.goes_back = may_restart(index);
  }
}

// One exception may be one worker's bad luck. Two with next to no progress between are the
// script's.
bool Policy::ends_the_job(unsigned index, bool alone) {
  if (!has_raised(workers_[index].life.exit)) return false;
  const bool again = commits_since_exception_ && *commits_since_exception_ <= 1;
  commits_since_exception_ = 0;
  if (alone || again) blame(Ending::Raised, index);
  return alone || again;
}

bool Policy::may_restart(unsigned index) {
  Worker& worker = workers_[index];
  const std::string death = fate_of(index);
  if (worker.restarts == most_restarts_) {
    effects_.say(death + ", and has no restart left");
    return false;
  }
  ++worker.restarts;
  fruitless_rollbacks_ = 0;
  effects_.say(fmt::format("{}; restarting it ({} of {})", death, worker.restarts, most_restarts_));
  return true;
}

std::string Policy::fate_of(unsigned index) const {
  return fmt::format("worker {} {}", range_.first + index, describe(workers_[index].life.exit));
}

void Policy::blame(Ending ending, unsigned index) {
  if (failure_) return;
  failure_ = {ending, fate_of(index), index};
}

Duration Policy::grace_of(const Life& life) const {
  if (phase_ == Phase::GoingBack) return life.gone_before_verdict ? kGrace : kBurst;
  if (interrupts_ > 0 || !verdict_) return kGrace;
  const Outcome outcome = verdict_->outcome;
  const bool trained = outcome == Outcome::Finished || (outcome == Outcome::Lost && loop_ended_);
  // What a script does after its loop, such as saving the model, takes as long as it takes.
  if (life.presence == Presence::SaidGoodbye) return trained ? kForever : kExitGrace;
  if (life.presence != Presence::Member) return kGrace;
  if (trained) return life.leads ? kForever : kExitGrace;
  // A job stops by itself when its last members are on their way out, and their statuses say why.
  return outcome == Outcome::Stopped && !failure_ ? kExitGrace : kGrace;
}

void Policy::go_back() {
  const auto count = static_cast<unsigned>(std::ranges::count_if(workers_, &Worker::goes_back));
  const Standing standing = effects_.standing();
  const bool serves_others = workers_.empty() || (standing.holds_store && standing.others_train);
  if (count == 0 && !serves_others) return enter(Phase::Closing);
  if (++fruitless_rollbacks_ > kMostFruitlessRollbacks) {
    failure_ = {Ending::Failed, "it keeps losing its state, and going back gets it no further"};
    return enter(Phase::Closing);
  }
  verdict_.reset();
  training_began_ = false;
  enter(Phase::Training);
  effects_.go_back(count);
  for (unsigned index = 0; index < workers_.size(); ++index) {
    if (workers_[index].goes_back) {
      start_worker(index);
    } else {
      workers_[index].life = {};  // the new store numbers its members from 1 again
    }
  }
}

std::string Policy::trouble_of_leader(unsigned index) const {
  const platform::Exit& exit = workers_[index].life.exit;
  return exit.is_success()
             ? ""
             : fmt::format("the leader, worker {}, {}", range_.first + index, describe(exit));
}

bool Policy::awaits_leaders_fate() const {
  const bool finished = verdict_ && verdict_->outcome == Outcome::Finished;
  return finished && loop_ended_ && !leader_is_ours_ && !leaders_fate_ && interrupts_ == 0 &&
         effects_.now() - phase_began_ < kExitGrace;
}

Conclusion Policy::conclude() const {
  const Outcome outcome = verdict_ ? verdict_->outcome : Outcome::Stopped;
  const std::string reason = verdict_ ? verdict_->reason : "";
  if (dismissed_) {
    return failure_ ? Conclusion{Ending::Left, fmt::format("{}, and {}", failure_->reason, reason),
                                 failure_->culprit}
                    : Conclusion{Ending::Left, reason};
  }
  if (outcome == Outcome::Failed) return {Ending::Failed, reason};
  if (outcome == Outcome::Finished) {
    for (unsigned index = 0; index < workers_.size(); ++index) {
      const Life& life = workers_[index].life;
      if (!life.leads || life.exit.is_success() || !(loop_ended_ || failure_)) continue;
      return {Ending::FailedAfterLoop, trouble_of_leader(index), index};
    }
    if (!leader_is_ours_ && !leaders_fate_.value_or("").empty())
      return {Ending::FailedAfterLoop, *leaders_fate_};
    return {Ending::Finished};
  }
  if (outcome == Outcome::Lost && interrupts_ == 0) {
    if (loop_ended_) return {Ending::FailedAfterLoop, reason};
    if (!failure_ || failure_->ending == Ending::AllDied) return {Ending::Lost, reason};
  }
  if (failure_) return *failure_;
  const auto succeeded = [](const Worker& worker) { return worker.life.exit.is_success(); };
  if (!anyone_joined_ && !workers_.empty() && interrupts_ == 0 &&
      std::ranges::all_of(workers_, succeeded)) {
    return {Ending::NoJob};
  }
  return {Ending::Stopped};
}

}  // namespace shoal::cli
