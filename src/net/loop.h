// An event loop. One thread runs it, and owns every object that is attached to it.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/time.h"

namespace shoal::net {

class Loop {
 public:
  Loop();
  ~Loop();

  // Sleeps while there is nothing to do, and returns after stop(). It may then be run again.
  void run();

  // These two may be called from any thread. Tasks run in order, and one that posts itself again
  // does not starve sockets or timers.
  void stop();
  void post(std::function<void()> task);

  // Calls `handler` on the loop whenever one of the signals arrives. A forked child has the
  // default handlers again.
  void on_signals(const std::vector<int>& signals, std::function<void(int)> handler);

 private:
  friend class Timer;
  friend class Watch;
  friend class Deferred;
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

// Calls a function on the loop at a given time, and never after its own destruction.
class Timer {
 public:
  Timer(Loop& loop, std::function<void()> on_time);
  ~Timer();

  // Replaces the time set before. kNever cancels.
  void set(Time when);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace shoal::net
