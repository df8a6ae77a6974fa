// Carries the store's reports from its thread to the launcher's. Training waits for the store, so
// all that may be slow, such as writing files, is left to the launcher.
#pragma once

#include <functional>
#include <initializer_list>
#include <mutex>
#include <vector>

#include "base/descriptor.h"
#include "store/observer.h"

namespace shoal::cli {

class Relay : public store::Observer {
 public:
  Relay();

  // Readable while reports wait.
  [[nodiscard]] int fd() const { return wakeup_.get(); }
  // Hands each waiting report to each observer, in order.
  void deliver(std::initializer_list<Observer*> observers);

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

 private:
  using Report = std::function<void(Observer&)>;
  void post(Report report);

  Descriptor wakeup_;
  std::mutex mutex_;
  std::vector<Report> waiting_;
};

}  // namespace shoal::cli
