// The loop of `shoal run`. It hosts the store, feeds the policy and does what the policy says. All
// of it runs on the thread that made it.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "cli/crew.h"
#include "cli/policy.h"
#include "cli/relay.h"
#include "cli/terminal.h"
#include "platform/signals.h"
#include "runtime/store_server.h"
#include "store/event_log.h"
#include "store/run_folder.h"
#include "store/status_tracker.h"

namespace shoal::cli {

struct Plan {
  // One for each worker. The launcher adds the store's address.
  std::vector<platform::Launch> workers;
  // The launcher adds the snapshot to resume from and the number of workers.
  runtime::StoreOptions store;
  unsigned restarts = 0;
  std::string run_dir;  // as the user would write it
  bool fresh = false;
};

class Launcher : private store::Observer, private Effects {
 public:
  Launcher(Plan plan, const store::RunFolder& folder);

  // Returns the exit status.
  int run();

 private:
  void start_store(unsigned workers);
  void turn();
  void take_signals();
  void report();
  void save_status();
  int close(Conclusion conclusion);
  void warn(const std::string& text);
  void warn_of_disk(const std::string& text);

  void on_joined(const wire::MemberInfoT& member) override;
  void on_left(const wire::MemberInfoT& member, bool warned, const std::string& reason) override;
  void on_step(const wire::RecordedT& recorded) override;
  void on_leader(const wire::MemberInfoT& leader, bool loop_ended) override;
  void on_notice(const wire::NoticeT& notice) override;
  void on_snapshot(const std::string& name, std::uint64_t step, const std::string& error) override;
  void on_verdict(const wire::VerdictT& verdict) override;

  [[nodiscard]] Time now() const override;
  void say(const std::string& text) override;
  void start_worker(unsigned worker) override;
  void kill_worker(unsigned worker) override;
  void expect_workers(unsigned count) override;
  void halt() override;
  void mark_finished() override;
  void go_back(unsigned workers) override;

  Plan plan_;
  const store::RunFolder& folder_;
  platform::Signals signals_;  // before the members that start threads
  Terminal terminal_;
  store::EventLog events_;
  store::StatusTracker tracker_;
  Crew crew_;
  Policy policy_;
  Relay relay_;
  std::unique_ptr<runtime::StoreServer> store_;

  std::vector<unsigned> unstarted_;
  std::set<std::string> notices_;
  bool disk_warned_ = false;
  bool training_ = false;
  std::optional<Time> interrupted_at_;
  Time next_status_;
  Time next_progress_;
};

}  // namespace shoal::cli
