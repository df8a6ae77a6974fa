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

  // Sleeps while there is nothing to do, and returns after stop().
  void run();

  // These two may be called from any thread. Tasks run in order, and one that posts itself again
  // does not starve sockets or timers.
  void stop();
  void post(std::function<void()> task);

  // Calls `handler` on the loop whenever one of the signals arrives. A forked child has the
  // default handlers again.
  void on_signals(const std::vector<int>& signals, std::function<void(int)> handler);
};

// Calls a function on the loop at a given time, and never after its own destruction.
class Timer {
 public:
  Timer(Loop& loop, std::function<void()> on_time);
  ~Timer();

  // Replaces the time set before. kNever cancels.
  void set(Time when);
};

}  // namespace shoal::net
