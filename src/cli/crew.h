// The worker processes of `shoal run`, with their output and their logs.
#pragma once

#include <poll.h>

#include <functional>
#include <memory>
#include <vector>

#include "cli/router.h"
#include "cli/terminal.h"
#include "platform/process.h"
#include "store/bounded_log.h"
#include "store/run_folder.h"

namespace shoal::cli {

class Crew : private OutputSink {
 public:
  struct Exited {
    unsigned worker;
    int pid;
    platform::Exit exit;
  };

  Crew(WorkerRange range, const store::RunFolder& folder, Terminal& terminal,
       const store::Warn& warn);

  // Returns the process's id.
  int start(unsigned worker, const platform::Launch& launch);
  void kill(unsigned worker);

  // Appends the pipes that may have output.
  void watch(std::vector<pollfd>& fds);
  void read_output(Time now);
  // Those that have exited since the last call. Their output has been read to its end.
  std::vector<Exited> take_exits(Time now);
  // Whether no process of any worker's is left.
  [[nodiscard]] bool empty() const;

  Router& router() { return router_; }
  [[nodiscard]] const WorkerRange& range() const { return range_; }

 private:
  // The group of a worker that has exited: its loader workers and the like.
  struct Remains {
    unsigned worker;
    std::unique_ptr<platform::Process> process;
    Time kill_at;
  };

  void read_output_of(unsigned worker, Time now);
  void log(unsigned worker, const std::string& text) override;
  void show(unsigned worker, Stream stream, const std::string& text) override;
  void say(const std::string& text) override;

  WorkerRange range_;
  Terminal& terminal_;
  Router router_;
  std::vector<store::BoundedLog> logs_;
  std::vector<std::unique_ptr<platform::Process>> processes_;
  std::vector<Remains> remains_;
};

}  // namespace shoal::cli
