// The launcher's stdout and stderr. A thread of its own writes them, so that a reader that has
// stalled or gone cannot hold up the job.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "base/time.h"
#include "cli/lines.h"

namespace shoal::cli {

// Used from one thread.
class Terminal {
 public:
  // Beyond this, the oldest output that waits is dropped, and the terminal says so.
  static constexpr std::size_t kMostWaitingBytes = std::size_t{16} << 20;

  Terminal(int out, int err);
  // Does not wait for a stalled reader: call drain() first.
  ~Terminal();

  // Whether stderr is a terminal on which a line can be redrawn.
  [[nodiscard]] bool redraws() const { return redraws_; }

  // Starts a new line if another worker left one unfinished.
  void show(unsigned worker, Stream stream, const std::string& text);
  // Whole lines of the launcher's own, on stderr.
  void print(const std::string& text);
  // The line that stays below all others, if redraws(). Empty removes it.
  void set_progress(const std::string& text);

  // Whether everything was written within that time.
  bool drain(Duration patience);

 private:
  class Writer;
  void write(int author, Stream stream, const std::string& text);

  bool redraws_;
  bool one_screen_;
  // Who left the current line of each stream unfinished.
  std::array<std::optional<int>, 2> open_line_;
  std::shared_ptr<Writer> writer_;
  std::thread thread_;
};

}  // namespace shoal::cli
