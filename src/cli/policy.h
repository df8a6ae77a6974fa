// What `shoal run` does when workers exit, signals arrive and the store gives its verdict. It has
// no process, file or clock of its own. docs/cli.md states the rules for users.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/time.h"
#include "cli/worker_range.h"
#include "engine/wire.h"
#include "platform/process.h"

namespace shoal::cli {

enum class Ending : std::uint8_t {
  Finished,
  FailedAfterLoop,  // training is done, but the leader's code after it is not
  Stopped,
  Raised,   // the script raises, whoever runs it
  AllDied,  // and no restart is left
  Lost,     // and no worker is left to go back with
  Failed,
  NoJob,
  Left,  // this host is out of a job that may go on
};

struct Conclusion {
  Ending ending = Ending::Stopped;
  std::string reason;
  std::optional<unsigned> culprit;  // the worker whose output tells more
};

// A launcher's place among the job's hosts.
struct Standing {
  bool holds_store = true;  // and the job cannot go on without it
  bool others_train = false;
  bool starts_workers = true;
};

// Nothing calls the policy from inside these.
class Effects {
 public:
  virtual ~Effects() = default;
  [[nodiscard]] virtual Time now() const = 0;
  [[nodiscard]] virtual Standing standing() const = 0;
  virtual void say(const std::string& text) = 0;
  virtual void start_worker(unsigned worker) = 0;
  virtual void kill_worker(unsigned worker) = 0;
  virtual void expect_workers(unsigned count) = 0;
  // Stops the job if this launcher holds the store or is the last, and else drains this host.
  virtual void halt() = 0;
  virtual void mark_finished() = 0;
  // Tells the other launchers how the leader has exited: with that trouble, or none.
  virtual void tell_leaders_fate(const std::string& trouble) = 0;
  // Enters the round that starts from the newest good snapshot.
  virtual void go_back(unsigned workers) = 0;
};

class Policy {
 public:
  Policy(WorkerRange range, unsigned restarts, Effects& effects);

  void start();

  void on_joined(const wire::MemberInfoT& member);
  void on_left(const wire::MemberInfoT& member, bool warned, const std::string& reason);
  void on_commit(std::uint64_t step);
  void on_leader(const wire::MemberInfoT& leader, bool loop_ended);
  void on_verdict(const wire::VerdictT& verdict);
  void on_leaders_fate(const std::string& trouble) { leaders_fate_ = trouble; }
  void on_dismissed(const std::string& reason);
  void on_exit(unsigned worker, const platform::Exit& exit);
  void on_interrupt();

  // Call it after other events, and a few times a second. Returns how the job ended, once it has
  // and no worker is running.
  std::optional<Conclusion> advance();

 private:
  enum class Phase : std::uint8_t {
    Training,
    Halting,    // waiting for the verdict
    GoingBack,  // ending the workers, to start them again from a snapshot
    Closing,    // ending the workers for good
  };
  enum class Presence : std::uint8_t { Starting, Member, SaidGoodbye, GivenUp };

  // One run of a worker's script.
  struct Life {
    bool running = false;
    bool killed = false;  // by us
    bool leads = false;
    bool gone_before_verdict = false;
    Presence presence = Presence::Starting;
    MemberId member = MemberId::Store;
    platform::Exit exit;
  };
  struct Worker {
    Life life;
    unsigned restarts = 0;
    bool goes_back = false;
  };

  Worker* worker_of(const wire::MemberInfoT& member);
  [[nodiscard]] unsigned running() const;
  void start_worker(unsigned index);
  void enter(Phase phase);
  void halt();

  void exit_in_training(unsigned index);
  void exit_while_going_back(unsigned index);
  bool ends_the_job(unsigned index, bool alone);
  bool may_restart(unsigned index);
  [[nodiscard]] std::string fate_of(unsigned index) const;
  void blame(Ending ending, unsigned index);

  [[nodiscard]] Duration grace_of(const Life& life) const;
  void go_back();
  [[nodiscard]] std::string trouble_of_leader(unsigned index) const;
  [[nodiscard]] bool awaits_leaders_fate() const;
  [[nodiscard]] Conclusion conclude() const;

  Effects& effects_;
  WorkerRange range_;
  unsigned most_restarts_;
  std::vector<Worker> workers_;

  Phase phase_ = Phase::Training;
  Time phase_began_;
  std::optional<wire::VerdictT> verdict_;
  std::optional<Conclusion> failure_;  // the first that we saw ourselves
  unsigned interrupts_ = 0;
  bool dismissed_ = false;
  bool anyone_joined_ = false;
  bool training_began_ = false;
  bool loop_ended_ = false;
  MemberId leader_ = MemberId::Store;
  bool leader_is_ours_ = true;
  std::optional<std::string> leaders_fate_;

  std::optional<std::uint64_t> commits_since_exception_;
  std::uint64_t furthest_step_ = 0;
  // Rollbacks since the job last got further or spent a restart, neither of which goes on forever.
  unsigned fruitless_rollbacks_ = 0;
};

}  // namespace shoal::cli
