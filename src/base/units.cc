#include "base/units.h"

#include <array>
#include <charconv>
#include <cmath>
#include <utility>

#include "base/error.h"

namespace shoal {
namespace {

constexpr std::array<std::pair<std::string_view, double>, 5> kUnitSeconds{
    {{"ms", 1e-3}, {"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}}};

// Far enough below what Duration holds that a deadline never overflows.
constexpr double kLongestSeconds = 3650.0 * 86400;

}  // namespace

Duration parse_duration(std::string_view text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789."));
  const char* const last = digits.data() + digits.size();
  double count = 0;
  const auto [end, error] = std::from_chars(digits.data(), last, count);
  if (error == std::errc{} && end == last) {
    for (const auto& [unit, seconds] : kUnitSeconds) {
      if (text.substr(digits.size()) != unit) continue;
      if (count * seconds > kLongestSeconds) throw InputError("'{}' is more than ten years", text);
      return Duration(std::llround(count * seconds * 1e9));
    }
  }
  throw InputError("'{}' is not a duration: write a number and a unit, such as 600s, 10m or 1.5h",
                   text);
}

std::string format_duration(Duration span) {
  const double seconds = to_seconds(span);
  if (seconds < 0.9995) return fmt::format("{:.0f}ms", seconds * 1e3);
  if (seconds < 59.95) return fmt::format("{:.1f}s", seconds);
  const auto whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
}

std::string format_bytes(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  double count = static_cast<double>(bytes) / 1024;
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    if (count < 1023.95) return fmt::format("{:.1f} {}", count, unit);
    count /= 1024;
  }
  return fmt::format("{:.1f} TiB", count);
}

}  // namespace shoal
