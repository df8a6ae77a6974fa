// The loop's services to the transport, which keep Asio within loop.cc. Like a Timer, each calls
// its function on the loop, and never after its own destruction.
#pragma once

#include <functional>
#include <memory>

#include "net/loop.h"

namespace shoal::net {

// Reports that a descriptor is ready, once for each request. The descriptor must outlive it.
class Watch {
 public:
  Watch(Loop& loop, int descriptor, std::function<void()> on_readable,
        std::function<void()> on_writable = {});
  ~Watch();

  void await_readable();
  void await_writable();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

// Runs a function after the current turn of the loop, once however often it was asked to.
class Deferred {
 public:
  Deferred(Loop& loop, std::function<void()> task);
  ~Deferred();

  void schedule();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace shoal::net
