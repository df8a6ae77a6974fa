// Cuts one stream of a worker's output into lines, and takes out the markers with which the Python
// side brackets job.every() and job.once().
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace shoal::cli {

enum class Stream : std::uint8_t { Out, Err };

inline constexpr std::string_view kShowMarker = "\x1eshoal:show\n";
inline constexpr std::string_view kHideMarker = "\x1eshoal:hide\n";

struct Line {
  enum class Kind : std::uint8_t { Text, Show, Hide };
  Kind kind = Kind::Text;
  std::string text;  // with its '\n', unless it is unfinished
};

class LineSplitter {
 public:
  std::vector<Line> feed(std::string_view bytes);

  // The unfinished line, such as a progress bar, short of what may be the start of a marker.
  std::string take_unfinished();
  // All that is left, when the stream has ended.
  std::string take_rest();

  [[nodiscard]] bool empty() const { return pending_.empty(); }

 private:
  std::string pending_;
};

}  // namespace shoal::cli
