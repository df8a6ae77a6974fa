// Spreads a kernel over a few threads, which sleep between uses.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace shoal::runtime {

class ThreadPool {
 public:
  // The caller of run() counts as one of the threads.
  explicit ThreadPool(std::size_t threads);
  ~ThreadPool();

  [[nodiscard]] std::size_t size() const { return helpers_.size() + 1; }
  // Runs task(0) to task(count - 1), and returns when all are done. One caller at a time.
  void run(std::size_t count, const std::function<void(std::size_t)>& task);

 private:
  void take_tasks(std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable finished_;
  const std::function<void(std::size_t)>* task_ = nullptr;
  std::size_t count_ = 0;
  std::size_t next_ = 0;
  std::size_t done_ = 0;
  bool closing_ = false;
  std::vector<std::jthread> helpers_;
};

}  // namespace shoal::runtime
