// What the store tells its host about a job: the source of the event log and the progress line.
#pragma once

#include <span>
#include <string>

#include "engine/wire.h"

namespace shoal::store {

// Called on the store's thread. Training waits for on_step(), so none of these may block for long.
class Observer {
 public:
  virtual ~Observer() = default;

  virtual void on_joined(const wire::MemberInfoT& /*member*/) {}
  // `warned` is false if the member died, fell silent or was cut off; `reason` says which.
  virtual void on_left(const wire::MemberInfoT& /*member*/, bool /*warned*/,
                       const std::string& /*reason*/) {}
  // Once for each step, in order.
  virtual void on_step(const wire::RecordedT& /*recorded*/) {}
  // When the leader changes, or the script's training loop ends or a later one begins.
  virtual void on_leader(const wire::MemberInfoT& /*leader*/, bool /*loop_ended*/) {}
  virtual void on_logged(MemberId /*from*/, const wire::LoggedT& /*logged*/) {}
  virtual void on_notice(const wire::NoticeT& /*notice*/) {}
  virtual void on_health(const wire::HealthT& /*health*/) {}
  virtual void on_recovery(const wire::RecoveryT& /*recovery*/) {}
  // The snapshot is durable, or `error` says why it is not.
  virtual void on_snapshot(const std::string& /*name*/, std::uint64_t /*step*/,
                           const std::string& /*error*/) {}
  // Once. A last snapshot is durable by now, or has failed, and members have been told to go.
  virtual void on_verdict(const wire::VerdictT& /*verdict*/) {}
};

}  // namespace shoal::store
