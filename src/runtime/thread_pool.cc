#include "runtime/thread_pool.h"

namespace shoal::runtime {

ThreadPool::ThreadPool(std::size_t threads) {
  for (std::size_t i = 1; i < threads; ++i) {
    helpers_.emplace_back([this] {
      std::unique_lock lock(mutex_);
      while (!closing_) {
        take_tasks(lock);
        has_work_.wait(lock, [this] { return closing_ || next_ < count_; });
      }
    });
  }
}

ThreadPool::~ThreadPool() {
  const std::lock_guard lock(mutex_);
  closing_ = true;
  has_work_.notify_all();
}

void ThreadPool::run(std::size_t count, const std::function<void(std::size_t)>& task) {
  std::unique_lock lock(mutex_);
  task_ = &task;
  count_ = count;
  next_ = done_ = 0;
  if (count > 1) has_work_.notify_all();
  take_tasks(lock);
  finished_.wait(lock, [this] { return done_ == count_; });
}

void ThreadPool::take_tasks(std::unique_lock<std::mutex>& lock) {
  while (next_ < count_) {
    const std::size_t index = next_++;
    lock.unlock();
    (*task_)(index);
    lock.lock();
    if (++done_ == count_) finished_.notify_one();
  }
}

}  // namespace shoal::runtime
