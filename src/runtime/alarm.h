// Turns a state machine's wishes to be woken into calls on a loop.
#pragma once

#include <functional>
#include <utility>

#include "base/time.h"
#include "net/loop.h"

namespace shoal::runtime {

class Alarm {
 public:
  Alarm(net::Loop& loop, std::function<void()> ring)
      : loop_(loop), ring_(std::move(ring)), timer_(loop, [this] {
          set_for_ = kNever;
          ring_();
        }) {}

  // Rings no later than `when`, and never from inside this call.
  void wake_at(Time when) {
    if (when <= std::chrono::steady_clock::now()) {
      if (std::exchange(posted_, true)) return;
      loop_.post([this] {
        posted_ = false;
        ring_();
      });
    } else if (when < set_for_) {
      timer_.set(set_for_ = when);
    }
  }

 private:
  net::Loop& loop_;
  std::function<void()> ring_;
  net::Timer timer_;
  Time set_for_ = kNever;
  bool posted_ = false;
};

}  // namespace shoal::runtime
