#include "cli/traceback.h"

#include <algorithm>

namespace shoal::cli {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kHeader = "Traceback (most recent call last):";
constexpr Duration kAfterException = 500ms;
constexpr Duration kLongest = 5s;
constexpr std::size_t kMostBytes = std::size_t{256} << 10;

// It may follow a progress bar that never ended its line.
bool is_header(std::string_view line) { return line.find(kHeader) != line.npos; }

}  // namespace

// A syntax error in the script itself has a frame but no header.
bool Traceback::begins(std::string_view line) {
  return is_header(line) || line.starts_with("  File \"");
}

Traceback::Traceback(Time now) : complete_at_(now + kLongest), latest_(complete_at_) {}

void Traceback::add(const std::string& line, Time now) {
  lines_.push_back(line);
  bytes_ += line.size();
  if (is_header(line)) {
    in_frames_ = true;
    complete_at_ = latest_;
  } else if (in_frames_) {
    identity_ += line;
    in_frames_ = line.starts_with(' ');
    if (!in_frames_) complete_at_ = std::min(latest_, now + kAfterException);
  }
}

bool Traceback::is_complete(Time now) const { return now >= complete_at_ || bytes_ > kMostBytes; }

}  // namespace shoal::cli
