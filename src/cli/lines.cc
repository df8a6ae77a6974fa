#include "cli/lines.h"

#include <utility>

namespace shoal::cli {
namespace {

constexpr std::size_t kLongestLine = std::size_t{64} << 10;

}  // namespace

std::vector<Line> LineSplitter::feed(std::string_view bytes) {
  std::vector<Line> lines;
  for (std::size_t end = 0; (end = bytes.find('\n')) != std::string_view::npos;) {
    std::string text = take_rest().append(bytes.substr(0, end + 1));
    bytes.remove_prefix(end + 1);
    const bool show = text.ends_with(kShowMarker);
    const bool hide = text.ends_with(kHideMarker);
    if (show || hide) text.resize(text.size() - (show ? kShowMarker : kHideMarker).size());
    if (!text.empty()) lines.push_back({Line::Kind::Text, std::move(text)});
    if (show || hide) lines.push_back({show ? Line::Kind::Show : Line::Kind::Hide, {}});
  }
  pending_ += bytes;
  if (pending_.size() > kLongestLine) lines.push_back({Line::Kind::Text, take_unfinished()});
  return lines;
}

std::string LineSplitter::take_unfinished() {
  std::string text = take_rest();
  if (const std::size_t at = text.rfind(kShowMarker.front()); at != std::string::npos) {
    const std::string_view tail = std::string_view(text).substr(at);
    if (kShowMarker.starts_with(tail) || kHideMarker.starts_with(tail)) {
      pending_ = tail;
      text.resize(at);
    }
  }
  return text;
}

std::string LineSplitter::take_rest() { return std::exchange(pending_, {}); }

}  // namespace shoal::cli
