#include "cli/relay.h"

#include <sys/eventfd.h>

#include "base/error.h"

namespace shoal::cli {

Relay::Relay() : wakeup_(::eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
  if (!wakeup_) throw Error("cannot make an event descriptor: {}", system_reason());
}

void Relay::deliver(std::initializer_list<Observer*> observers) {
  std::vector<Report> reports;
  {
    const std::lock_guard lock(mutex_);
    if (waiting_.empty()) return;
    reports.swap(waiting_);
    eventfd_t count = 0;
    ::eventfd_read(wakeup_.get(), &count);
  }
  for (const Report& report : reports) {
    for (Observer* observer : observers) report(*observer);
  }
}

void Relay::post(Report report) {
  const std::lock_guard lock(mutex_);
  if (waiting_.empty()) ::eventfd_write(wakeup_.get(), 1);
  waiting_.push_back(std::move(report));
}

void Relay::on_joined(const wire::MemberInfoT& member) {
  post([=](Observer& to) { to.on_joined(member); });
}

void Relay::on_left(const wire::MemberInfoT& member, bool warned, const std::string& reason) {
  post([=](Observer& to) { to.on_left(member, warned, reason); });
}

void Relay::on_step(const wire::RecordedT& recorded) {
  post([=](Observer& to) { to.on_step(recorded); });
}

void Relay::on_leader(const wire::MemberInfoT& leader, bool loop_ended) {
  post([=](Observer& to) { to.on_leader(leader, loop_ended); });
}

void Relay::on_logged(MemberId from, const wire::LoggedT& logged) {
  post([=](Observer& to) { to.on_logged(from, logged); });
}

void Relay::on_notice(const wire::NoticeT& notice) {
  post([=](Observer& to) { to.on_notice(notice); });
}

void Relay::on_health(const wire::HealthT& health) {
  post([=](Observer& to) { to.on_health(health); });
}

void Relay::on_recovery(const wire::RecoveryT& recovery) {
  post([=](Observer& to) { to.on_recovery(recovery); });
}

void Relay::on_snapshot(const std::string& name, std::uint64_t step, const std::string& error) {
  post([=](Observer& to) { to.on_snapshot(name, step, error); });
}

void Relay::on_verdict(const wire::VerdictT& verdict) {
  post([=](Observer& to) { to.on_verdict(verdict); });
}

}  // namespace shoal::cli
