// A child process in a process group of its own, which nothing in it outlives.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.h"

namespace shoal::platform {

using Environment = std::map<std::string, std::string>;

struct Launch {
  std::vector<std::string> arguments;  // the first is the program's path
  Environment environment;
  // Where the child writes. By default each is a pipe, which the Process reads.
  std::optional<int> out;
  std::optional<int> err;
  std::optional<int> in;  // by default /dev/null
};

struct Exit {
  int status = 0;
  int signal = 0;  // what killed it, or 0 if it exited with `status`

  [[nodiscard]] bool is_success() const { return status == 0 && signal == 0; }
};

// "exited with status 3", or "was killed by SIGKILL".
std::string describe(const Exit& exit);

// The reading end of a child's output.
class Pipe {
 public:
  Pipe() = default;
  explicit Pipe(Descriptor end) : end_(std::move(end)) {}

  // For poll(); negative once every writer has gone.
  [[nodiscard]] int fd() const { return end_.get(); }
  // What has been written so far. Never waits.
  std::string read();

 private:
  Descriptor end_;
};

// It is killed if the *thread* that started it ends.
class Process {
 public:
  // Throws shoal::Error if the program cannot be run.
  explicit Process(const Launch& launch);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  // Kills the whole group.
  ~Process();

  [[nodiscard]] int pid() const { return pid_; }
  Pipe& out() { return out_; }
  Pipe& err() { return err_; }

  // Empty while it runs. The child is reaped only by the destructor, so until then its number
  // cannot pass to a stranger, and signal_group() is safe.
  [[nodiscard]] std::optional<Exit> exit() const;
  void signal_group(int signal) const;

 private:
  int pid_ = 0;
  Pipe out_;
  Pipe err_;
};

Environment current_environment();

// As a shell finds it: a name with a slash is a path, and any other is looked for on PATH.
std::optional<std::filesystem::path> find_program(const std::string& name);

// How many processors this process may run on.
unsigned usable_cores();

}  // namespace shoal::platform
