// A submission's `environment`, which may wait in the scheduler's queue through an upgrade. Each
// record ends with a NUL. The first is the mark and the version, and the others are NAME=VALUE.
#pragma once

#include <string_view>

namespace shoal::jobs {

inline constexpr std::string_view kEnvironmentMark = "shoal-environment ";
inline constexpr unsigned kEnvironmentVersion = 1;

}  // namespace shoal::jobs
