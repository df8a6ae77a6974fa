#include "net/strangers.h"

#include <fmt/core.h>

#include <algorithm>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace shoal::net {

LinkId first_to_go(std::span<const Stranger> strangers) {
  std::unordered_map<std::string_view, int> counts;
  int most = 0;
  for (const Stranger& stranger : strangers) most = std::max(most, ++counts[stranger.host]);
  return std::ranges::find_if(
             strangers, [&](const Stranger& stranger) { return counts[stranger.host] == most; })
      ->link;
}

void StrangerReports::report(const std::string& reason, Time now) {
  if (paid_until_ > now + (kBurst - 1) * kInterval) {
    ++left_out_;
    return;
  }
  paid_until_ = std::max(paid_until_, now) + kInterval;
  const std::uint64_t others = std::exchange(left_out_, 0);
  receiver_.on_stranger(
      others == 0 ? reason : fmt::format("{} (and {} more since the last report)", reason, others));
}

}  // namespace shoal::net
