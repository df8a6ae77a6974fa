// events.jsonl: a line of JSON for each thing that happens to a job. docs/run-folder.md has the
// fields, and a change to the meaning of one needs a new version.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "store/bounded_log.h"
#include "store/observer.h"

namespace shoal::store {

// Used from one thread at a time. No method fails: see BoundedLog.
class EventLog : public Observer {
 public:
  static constexpr unsigned kVersion = 1;
  static constexpr std::uint64_t kLimitBytes = std::uint64_t{64} << 20;

  EventLog(const std::filesystem::path& path, Warn warn);

  void on_joined(const wire::MemberInfoT& member) override;
  void on_left(const wire::MemberInfoT& member, bool warned, const std::string& reason) override;
  void on_step(const wire::RecordedT& recorded) override;
  void on_leader(const wire::MemberInfoT& leader, bool loop_ended) override;
  void on_logged(MemberId from, const wire::LoggedT& logged) override;
  void on_notice(const wire::NoticeT& notice) override;
  void on_health(const wire::HealthT& health) override;
  void on_recovery(const wire::RecoveryT& recovery) override;
  void on_snapshot(const std::string& name, std::uint64_t step, const std::string& error) override;
  void on_verdict(const wire::VerdictT& verdict) override;

  // While another launcher writes the same file.
  void set_muted(bool muted) { log_.set_muted(muted); }

  // What only the launcher knows. `snapshot` is what the job goes on from, or empty.
  void on_start(unsigned workers, unsigned redundancy, const std::string& snapshot,
                std::uint64_t step);
  void on_rollback(std::uint64_t from_step, const std::string& snapshot, std::uint64_t step);
  void on_worker_start(unsigned worker, int pid);
  // `signal` is 0 if the process exited by itself, with `status`.
  void on_worker_exit(unsigned worker, int pid, int status, int signal);

 private:
  BoundedLog log_;
};

}  // namespace shoal::store
