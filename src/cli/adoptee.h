// A worker that srun, torchrun or the like has started, and that has started this launcher to reach
// its job. It is our parent. python/shoal/_outside.py is the other side.
//
// On standard output it gets its variables, as NAME=VALUE each ended by a zero byte. On standard
// input it says its exit status, as one byte, and then waits for us to exit.
#pragma once

#include <optional>

#include "platform/process.h"

namespace shoal::cli {

class Adoptee {
 public:
  Adoptee();

  [[nodiscard]] int pid() const { return pid_; }
  void hand_over(const platform::Environment& variables) const;
  // It is not ours to kill, so it only counts as killed.
  void give_up() { given_up_ = true; }
  // Once, when it has ended.
  std::optional<platform::Exit> take_exit();

 private:
  int pid_;
  bool given_up_ = false;
  bool ended_ = false;
};

}  // namespace shoal::cli
