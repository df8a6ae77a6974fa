// Decides which of the workers' output reaches the terminal: the leader's, what any worker prints
// between markers, and each distinct traceback once. All of it reaches the logs.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/time.h"
#include "cli/lines.h"
#include "cli/traceback.h"
#include "cli/worker_range.h"

namespace shoal::cli {

class OutputSink {
 public:
  virtual ~OutputSink() = default;
  virtual void log(unsigned worker, const std::string& text) = 0;
  virtual void show(unsigned worker, Stream stream, const std::string& text) = 0;
  virtual void say(const std::string& text) = 0;
};

class Router {
 public:
  Router(WorkerRange range, OutputSink& sink);

  void on_output(unsigned worker, Stream stream, std::string_view bytes, Time now);
  // After its last output.
  void on_exit(unsigned worker, Time now);
  // The job's worker 0 leads until this is called. Empty if the leader is on another host. Feed the
  // old leader's output first.
  void on_leader(std::optional<unsigned> worker, Time now);
  // A few times a second.
  void on_time(Time now);

  // Shows the end of a failed worker's stderr, which may say why without being a traceback.
  void show_last_words(unsigned worker);
  [[nodiscard]] bool was_in_a_traceback(const std::string& text) const;

 private:
  struct Printed {
    Time time;
    unsigned worker;
    Stream stream;
    std::string text;
  };
  struct Source {
    LineSplitter splitter;
    Time unfinished_since;
  };
  struct Worker {
    std::array<Source, 2> sources;
    bool showing = false;
    std::optional<Traceback> traceback;
    // A worker may learn that it leads, and print, before we hear of it.
    std::deque<Printed> held;
    std::size_t held_bytes = 0;
    std::deque<std::string> last_words;
  };

  void take(const Printed& line);
  void route(const Printed& line);
  void show(const Printed& line);
  void end_traceback(unsigned worker, Time now);
  [[nodiscard]] bool another_showed(unsigned worker, const std::string& text, Time since) const;

  OutputSink& sink_;
  std::vector<Worker> workers_;
  unsigned first_;
  std::optional<unsigned> leader_;
  std::deque<Printed> shown_;
  std::map<std::string, std::string> tracebacks_;  // the text of each identity
};

}  // namespace shoal::cli
