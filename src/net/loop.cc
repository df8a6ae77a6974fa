#include "net/loop.h"

#include <asio/io_context.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/post.hpp>
#include <asio/signal_set.hpp>
#include <asio/steady_timer.hpp>
#include <cstdint>
#include <list>
#include <memory_resource>
#include <utility>

#include "net/fork_guard.h"
#include "net/watch.h"

namespace shoal::net {
namespace {

// A function that waits for one event at a time. Asio completes even a cancelled wait, so each
// wait has a ticket, and only the latest counts.
class Callback {
 public:
  class Handler;

  Callback(std::pmr::memory_resource& memory, std::function<void()> function)
      : memory_(&memory), state_(std::make_shared<State>(State{std::move(function)})) {}
  Callback(const Callback&) = delete;
  Callback& operator=(const Callback&) = delete;
  ~Callback() { cancel(); }

  [[nodiscard]] bool waiting() const { return state_->waiting; }
  Handler begin_wait();
  void cancel() {
    state_->waiting = false;
    ++state_->ticket;
  }

 private:
  struct State {
    std::function<void()> function;
    std::uint64_t ticket = 0;
    bool waiting = false;
  };
  std::pmr::memory_resource* memory_;
  std::shared_ptr<State> state_;
};

class Callback::Handler {
 public:
  // Asio keeps its record of a wait in this memory, so that a steady loop does not allocate.
  using allocator_type = std::pmr::polymorphic_allocator<std::byte>;
  [[nodiscard]] allocator_type get_allocator() const noexcept { return memory_; }

  explicit Handler(const Callback& callback)
      : memory_(callback.memory_), state_(callback.state_), ticket_(state_->ticket) {}

  void operator()(const asio::error_code& /*error*/ = {}) const {
    if (state_->ticket != ticket_) return;
    state_->waiting = false;
    state_->function();
  }

 private:
  std::pmr::memory_resource* memory_;
  std::shared_ptr<State> state_;
  std::uint64_t ticket_;
};

Callback::Handler Callback::begin_wait() {
  cancel();
  state_->waiting = true;
  return Handler(*this);
}

class SignalWait {
 public:
  SignalWait(asio::io_context& context, const std::vector<int>& signals,
             std::function<void(int)> handler)
      : set_(context), handler_(std::move(handler)) {
    for (const int signal : signals) {
      taken_.emplace_back(signal);
      set_.add(signal);
    }
    wait();
  }

 private:
  void wait() {
    set_.async_wait([this](const asio::error_code& error, int signal) {
      if (error) return;
      wait();
      handler_(signal);
    });
  }

  std::list<TakenSignal> taken_;
  asio::signal_set set_;
  std::function<void(int)> handler_;
};

}  // namespace

struct Loop::Impl {
  std::pmr::unsynchronized_pool_resource memory;
  asio::io_context context{1};
  asio::executor_work_guard<asio::io_context::executor_type> work{context.get_executor()};
  std::list<SignalWait> signals;
};

Loop::Loop() : impl_(std::make_unique<Impl>()) {}
Loop::~Loop() = default;

void Loop::run() {
  impl_->context.run();
  impl_->context.restart();
}

void Loop::stop() { impl_->context.stop(); }

void Loop::post(std::function<void()> task) { asio::post(impl_->context, std::move(task)); }

void Loop::on_signals(const std::vector<int>& signals, std::function<void(int)> handler) {
  impl_->signals.emplace_back(impl_->context, signals, std::move(handler));
}

struct Timer::Impl {
  Impl(Loop::Impl& loop, std::function<void()> function)
      : timer(loop.context), on_time(loop.memory, std::move(function)) {}
  asio::steady_timer timer;
  Callback on_time;
};

Timer::Timer(Loop& loop, std::function<void()> on_time)
    : impl_(std::make_unique<Impl>(*loop.impl_, std::move(on_time))) {}
Timer::~Timer() = default;

void Timer::set(Time when) {
  if (impl_->on_time.waiting() && impl_->timer.expiry() == when) return;
  impl_->on_time.cancel();
  impl_->timer.expires_at(when);
  if (when != kNever) impl_->timer.async_wait(impl_->on_time.begin_wait());
}

struct Watch::Impl {
  Impl(Loop::Impl& loop, int number, std::function<void()> read, std::function<void()> write)
      : descriptor(loop.context, number),
        on_readable(loop.memory, std::move(read)),
        on_writable(loop.memory, std::move(write)) {}
  asio::posix::stream_descriptor descriptor;
  Callback on_readable;
  Callback on_writable;
};

Watch::Watch(Loop& loop, int descriptor, std::function<void()> on_readable,
             std::function<void()> on_writable)
    : impl_(std::make_unique<Impl>(*loop.impl_, descriptor, std::move(on_readable),
                                   std::move(on_writable))) {}

// Asio would close the descriptor behind the fork guard's back.
Watch::~Watch() { impl_->descriptor.release(); }

void Watch::await_readable() {
  if (impl_->on_readable.waiting()) return;
  impl_->descriptor.async_wait(asio::posix::descriptor_base::wait_read,
                               impl_->on_readable.begin_wait());
}

void Watch::await_writable() {
  if (impl_->on_writable.waiting()) return;
  impl_->descriptor.async_wait(asio::posix::descriptor_base::wait_write,
                               impl_->on_writable.begin_wait());
}

struct Deferred::Impl {
  Impl(Loop::Impl& loop, std::function<void()> function)
      : context(loop.context), task(loop.memory, std::move(function)) {}
  asio::io_context& context;
  Callback task;
};

Deferred::Deferred(Loop& loop, std::function<void()> task)
    : impl_(std::make_unique<Impl>(*loop.impl_, std::move(task))) {}
Deferred::~Deferred() = default;

void Deferred::schedule() {
  if (!impl_->task.waiting()) asio::post(impl_->context, impl_->task.begin_wait());
}

}  // namespace shoal::net
