#include "cli/capacity.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"

namespace shoal::cli {

std::vector<double> parse_capacities(std::string_view text, std::size_t count) {
  constexpr double kLeast = 0.001;
  constexpr double kMost = 1000;
  std::vector<double> capacities;
  for (std::size_t begin = 0; begin <= text.size();) {
    const std::size_t end = std::min(text.find(',', begin), text.size());
    std::string_view item = text.substr(begin, end - begin);
    while (item.starts_with(' ')) item.remove_prefix(1);
    double value = 0;
    const char* last = item.data() + item.size();
    if (std::from_chars(item.data(), last, value).ptr != last ||
        !(value >= kLeast && value <= kMost)) {
      throw InputError("--capacity: \"{}\" is not a number from {} to {}", item, kLeast, kMost);
    }
    capacities.push_back(value);
    begin = end + 1;
  }
  if (capacities.size() != count) {
    throw InputError("--capacity needs one number for each member, so {}, and has {}", count,
                     capacities.size());
  }
  return capacities;
}

}  // namespace shoal::cli
