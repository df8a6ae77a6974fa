// Quantities as people write them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/time.h"

namespace shoal {

// Reads a number and one of ms, s, m, h and d, such as "600s" or "1.5h", or several with ever
// smaller units, such as "1h30m". Throws InputError.
Duration parse_duration(std::string_view text);

// Reads a size such as "8GiB" or "1.5 TB", in any letter case. "GB" is decimal; "GiB", "Gi" and a
// bare "G" are binary. Throws InputError.
std::uint64_t parse_bytes(std::string_view text);

// Rounded for reading: "250ms", "4.2s", "3m07s", "1h30m".
std::string format_duration(Duration span);

// Rounded for reading: "512 B", "1.5 MiB".
std::string format_bytes(std::uint64_t bytes);

}  // namespace shoal
