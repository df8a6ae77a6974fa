// A Python traceback, as it arrives line by line.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/time.h"

namespace shoal::cli {

// Nothing marks its end: a message may have many lines, and another traceback may be chained to
// it. So it takes in all that follows for a moment.
class Traceback {
 public:
  static bool begins(std::string_view line);

  explicit Traceback(Time now);

  void add(const std::string& line, Time now);
  [[nodiscard]] bool is_complete(Time now) const;

  [[nodiscard]] const std::vector<std::string>& lines() const { return lines_; }
  // The frames and the exceptions, without whatever else was printed around them.
  [[nodiscard]] const std::string& identity() const { return identity_; }

 private:
  std::vector<std::string> lines_;
  std::string identity_;
  std::size_t bytes_ = 0;
  bool in_frames_ = true;
  Time complete_at_;
  Time latest_;
};

}  // namespace shoal::cli
