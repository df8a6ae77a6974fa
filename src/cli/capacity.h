// The value of --capacity.
#pragma once

#include <string_view>
#include <vector>

namespace shoal::cli {

// Exactly `count` positive numbers with commas between them. Throws InputError.
std::vector<double> parse_capacities(std::string_view text, std::size_t count);

}  // namespace shoal::cli
