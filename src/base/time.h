// Time as protocol code sees it: a value that is handed in, so that a simulator can supply it.
#pragma once

#include <chrono>

namespace shoal {

using Duration = std::chrono::nanoseconds;
using Time = std::chrono::time_point<std::chrono::steady_clock, Duration>;

inline constexpr Time kNever = Time::max();

inline double to_seconds(Duration span) { return std::chrono::duration<double>(span).count(); }

inline Duration from_seconds(double seconds) {
  return std::chrono::duration_cast<Duration>(std::chrono::duration<double>(seconds));
}

}  // namespace shoal
