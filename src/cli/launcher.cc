#include "cli/launcher.h"

#include "base/error.h"
#include "cli/wording.h"
#include "store/snapshot.h"

namespace shoal::cli {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::milliseconds kTick = 100ms;
constexpr Duration kStatusEvery = 1s;
constexpr Duration kRedrawEvery = 200ms;
constexpr Duration kProgressLineEvery = 10s;
// `timeout` and a closing terminal each send their signal twice, and mean it once.
constexpr Duration kSameInterrupt = 100ms;
constexpr std::size_t kMostNotices = 4096;
constexpr int kCannotRun = 127;  // as a shell reports it

}  // namespace

Launcher::Launcher(Plan plan, const store::RunFolder& folder)
    : plan_(std::move(plan)),
      folder_(folder),
      terminal_(STDOUT_FILENO, STDERR_FILENO),
      events_(folder.events_path(), [this](const std::string& text) { warn_of_disk(text); }),
      tracker_(plan_.store.redundancy, [this] { return now(); }),
      crew_(static_cast<unsigned>(plan_.workers.size()), folder, terminal_,
            [this](const std::string& text) { warn_of_disk(text); }),
      policy_(static_cast<unsigned>(plan_.workers.size()), plan_.restarts, *this) {}

int Launcher::run() {
  const auto workers = static_cast<unsigned>(plan_.workers.size());
  start_store(workers);
  const store::JobStatus& status = tracker_.status();
  events_.on_start(workers, plan_.store.redundancy, status.snapshot, status.step);
  say(fmt::format("{}, redundancy {}, run folder {}", counted(workers, "worker"),
                  plan_.store.redundancy, plan_.run_dir));
  if (!status.snapshot.empty()) {
    say(fmt::format("resuming from step {}", status.step));
    if (folder_.command_changed()) warn("another command began this job; --fresh starts a new one");
  }
  policy_.start();

  std::optional<Conclusion> conclusion;
  while (!(conclusion = policy_.advance()) || !crew_.empty()) turn();
  return close(*conclusion);
}

void Launcher::start_store(unsigned workers) {
  const std::optional<std::string> snapshot =
      store::newest_snapshot(folder_.path(), [this](const std::string& text) { warn(text); });
  store::set_aside_damaged_snapshots(folder_.path(), snapshot);
  if (snapshot) {
    const store::SnapshotReader reader(folder_.path(), *snapshot);
    tracker_.begin(*snapshot, reader.record().ledger->step, reader.record().ledger->epoch);
  } else {
    tracker_.begin({}, 0, 0);
  }

  runtime::StoreOptions options = plan_.store;
  options.resume = snapshot.value_or("");
  options.expected_workers = workers;
  store_ = std::make_unique<runtime::StoreServer>(options, relay_);
  try {
    folder_.publish({.address = store_->address(), .token = options.token});
  } catch (const Error& error) {
    warn_of_disk(error.what());
  }
}

void Launcher::turn() {
  std::vector<pollfd> fds{{.fd = signals_.fd(), .events = POLLIN},
                          {.fd = relay_.fd(), .events = POLLIN}};
  crew_.watch(fds);
  ::poll(fds.data(), fds.size(), static_cast<int>(kTick.count()));

  take_signals();
  // What the store said before a worker exited explains that exit, so the policy hears it first.
  const std::vector<Crew::Exited> exits = crew_.take_exits(now());
  relay_.deliver({&events_, &tracker_, this});
  for (const auto& [worker, pid, exit] : exits) {
    events_.on_worker_exit(worker, pid, exit.status, exit.signal);
    policy_.on_exit(worker, exit);
  }
  for (const unsigned worker : std::exchange(unstarted_, {})) {
    policy_.on_exit(worker, {.status = kCannotRun});
  }
  crew_.read_output(now());
  crew_.router().on_time(now());
  report();
}

void Launcher::take_signals() {
  if (!signals_.take_stop_request()) return;
  if (interrupted_at_ && now() - *interrupted_at_ < kSameInterrupt) return;
  interrupted_at_ = now();
  policy_.on_interrupt();
}

void Launcher::report() {
  if (now() >= next_status_) {
    next_status_ = now() + kStatusEvery;
    save_status();
  }
  if (!training_) {
    terminal_.set_progress({});
  } else if (now() >= next_progress_) {
    const std::string line = progress_line(tracker_.status());
    next_progress_ = now() + (terminal_.redraws() ? kRedrawEvery : kProgressLineEvery);
    terminal_.redraws() ? terminal_.set_progress(line) : say(line);
  }
}

void Launcher::save_status() {
  try {
    store::save_status(folder_.path(), tracker_.status());
  } catch (const Error& error) {
    warn_of_disk(error.what());
  }
}

int Launcher::close(Conclusion conclusion) {
  store_.reset();
  relay_.deliver({&events_, &tracker_});
  terminal_.set_progress({});
  if (conclusion.culprit) crew_.router().show_last_words(*conclusion.culprit);

  const std::string reason = conclusion.reason;
  if (conclusion.ending == Ending::Failed && crew_.router().was_in_a_traceback(reason)) {
    conclusion.reason.clear();
  }
  const Closing closing = closing_of(conclusion, tracker_.status(), plan_.run_dir, plan_.fresh);
  tracker_.end(closing.state, reason);
  save_status();
  terminal_.print(share_table(tracker_.status()));
  say(closing.text);

  // Like any program, wait for a slow reader, unless the user wants out.
  while (!terminal_.drain(kTick) && !interrupted_at_ && !signals_.take_stop_request()) {
  }
  return closing.exit_status;
}

void Launcher::warn(const std::string& text) { say("warning: " + text); }

void Launcher::warn_of_disk(const std::string& text) {
  if (!std::exchange(disk_warned_, true)) warn(text);
}

void Launcher::on_joined(const wire::MemberInfoT& member) { policy_.on_joined(member); }

void Launcher::on_left(const wire::MemberInfoT& member, bool warned, const std::string& reason) {
  policy_.on_left(member, warned, reason);
}

void Launcher::on_step(const wire::RecordedT& recorded) {
  // The first step has no speed yet, which matters only if its line is to stay.
  if (!training_ && !recorded.ended && !terminal_.redraws()) {
    next_progress_ = std::max(next_progress_, now() + 1s);
  }
  training_ = !recorded.ended;
  policy_.on_commit(recorded.step);
}

void Launcher::on_leader(const wire::MemberInfoT& leader, bool loop_ended) {
  if (loop_ended) training_ = false;
  crew_.read_output(now());
  if (leader.worker >= 0) crew_.router().on_leader(static_cast<unsigned>(leader.worker), now());
  policy_.on_leader(leader, loop_ended);
}

void Launcher::on_notice(const wire::NoticeT& notice) {
  if (notices_.size() > kMostNotices) notices_.clear();
  if (notices_.insert(notice.text).second) notice.warning ? warn(notice.text) : say(notice.text);
}

void Launcher::on_snapshot(const std::string& /*name*/, std::uint64_t step,
                           const std::string& error) {
  if (!error.empty()) warn(fmt::format("the snapshot of step {} failed: {}", step, error));
}

void Launcher::on_verdict(const wire::VerdictT& verdict) {
  training_ = false;
  policy_.on_verdict(verdict);
}

Time Launcher::now() const { return std::chrono::steady_clock::now(); }

void Launcher::say(const std::string& text) { terminal_.print("shoal: " + text + '\n'); }

void Launcher::start_worker(unsigned worker) {
  platform::Launch launch = plan_.workers[worker];
  launch.environment["SHOAL_JOIN"] = store_->address();
  try {
    events_.on_worker_start(worker, crew_.start(worker, launch));
  } catch (const Error& error) {
    // Out of memory or processes, perhaps. That must not take down the workers that are training.
    warn(error.what());
    unstarted_.push_back(worker);
  }
}

void Launcher::kill_worker(unsigned worker) { crew_.kill(worker); }

void Launcher::expect_workers(unsigned count) { store_->expect_workers(count); }

void Launcher::halt() { store_->halt(); }

void Launcher::mark_finished() {
  try {
    folder_.mark_finished();
  } catch (const Error& error) {
    warn(error.what());
  }
}

void Launcher::go_back(unsigned workers) {
  store_.reset();
  relay_.deliver({&events_});  // the old store's last reports are history only
  const store::JobStatus& status = tracker_.status();
  const std::uint64_t from_step = status.step;
  start_store(workers);
  events_.on_rollback(from_step, status.snapshot, status.step);
  say(fmt::format("going back from step {} to {}, with {}", from_step,
                  status.snapshot.empty() ? "the beginning, as there is no snapshot"
                                          : fmt::format("the snapshot of step {}", status.step),
                  counted(workers, "worker")));
}

}  // namespace shoal::cli
