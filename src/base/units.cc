#include "base/units.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <optional>
#include <span>
#include <utility>

#include "base/error.h"

namespace shoal {
namespace {

constexpr std::array<std::pair<std::string_view, double>, 5> kUnitSeconds{
    {{"ms", 1e-3}, {"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}}};

// Far enough below what Duration holds that a deadline never overflows.
constexpr double kLongestSeconds = 3650.0 * 86400;

constexpr double kMostBytes = 0x1p60;
constexpr std::string_view kDigits = "0123456789.";

std::string_view take(std::string_view& text, std::size_t count) {
  const std::string_view taken = text.substr(0, count);
  text.remove_prefix(taken.size());
  return taken;
}

std::optional<double> take_number(std::string_view& text) {
  const std::string_view digits = take(text, text.find_first_not_of(kDigits));
  const char* const last = digits.data() + digits.size();
  double number = 0;
  const auto [end, error] = std::from_chars(digits.data(), last, number);
  return error == std::errc{} && end == last ? std::optional(number) : std::nullopt;
}

std::optional<double> bytes_in(std::string unit) {
  for (char& c : unit) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (unit == "b") return 1;
  const std::size_t place = std::string_view("kmgtp").find(unit[0]);
  if (place == std::string_view::npos) return std::nullopt;
  const std::string suffix = unit.substr(1);
  if (suffix == "b") return std::pow(1000, place + 1);
  if (suffix.empty() || suffix == "i" || suffix == "ib") return std::pow(1024, place + 1);
  return std::nullopt;
}

}  // namespace

Duration parse_duration(std::string_view text) {
  std::string_view rest = text;
  std::span<const std::pair<std::string_view, double>> units = kUnitSeconds;
  double seconds = 0;
  do {
    const std::optional<double> count = take_number(rest);
    const std::string_view name = take(rest, rest.find_first_of(kDigits));
    const auto unit = std::ranges::find_if(units, [&](auto& known) { return known.first == name; });
    if (!count || unit == units.end()) {
      throw InputError(
          "'{}' is not a duration: write a number and a unit, such as 600s, 10m or 1.5h", text);
    }
    seconds += *count * unit->second;
    units = {units.begin(), unit};
  } while (!rest.empty());
  if (seconds > kLongestSeconds) throw InputError("'{}' is more than ten years", text);
  return Duration(std::llround(seconds * 1e9));
}

std::uint64_t parse_bytes(std::string_view text) {
  std::string_view rest = text;
  const std::optional<double> count = take_number(rest);
  if (rest.starts_with(' ')) rest.remove_prefix(1);
  const std::optional<double> unit = bytes_in(std::string(rest));
  if (!count || !unit) {
    throw InputError("'{}' is not a size: write a number and a unit, such as 512MiB or 8GiB", text);
  }
  if (*count * *unit > kMostBytes) throw InputError("'{}' is more than 1024 PiB", text);
  return static_cast<std::uint64_t>(std::llround(*count * *unit));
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
