#include "meeting/relay.h"

#include <sys/eventfd.h>

#include "base/error.h"

namespace shoal::meeting {

Relay::Relay() : wakeup_(::eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
  if (!wakeup_) throw Error("cannot make an event descriptor: {}", system_reason());
}

void Relay::post(store::Dispatch dispatch) {
  const std::lock_guard lock(mutex_);
  if (waiting_.empty()) ::eventfd_write(wakeup_.get(), 1);
  waiting_.push_back(std::move(dispatch));
}

std::vector<store::Dispatch> Relay::take() {
  const std::lock_guard lock(mutex_);
  eventfd_t count = 0;
  if (!waiting_.empty()) ::eventfd_read(wakeup_.get(), &count);
  return std::exchange(waiting_, {});
}

}  // namespace shoal::meeting
