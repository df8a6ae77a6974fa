#include "engine/topology.h"

#include <algorithm>
#include <string_view>
#include <unordered_map>

#include "base/error.h"

namespace shoal::engine {

Topology::Topology(const wire::ViewT& view) {
  std::unordered_map<std::string_view, std::uint32_t> numbers;
  for (const wire::MemberInfoT& member : view.members) {
    const auto [entry, is_new] = numbers.try_emplace(member.host, hosts_.size());
    if (is_new) hosts_.emplace_back();
    ids_.push_back(member.id);
    host_of_.push_back(entry->second);
    hosts_[entry->second].members.push_back(member.id);
    if (member.worker >= 0) ++hosts_[entry->second].workers;
  }
}

bool Topology::contains(MemberId member) const { return std::ranges::binary_search(ids_, member); }

std::uint32_t Topology::host_of(MemberId member) const {
  const auto found = std::ranges::lower_bound(ids_, member);
  if (found == ids_.end() || *found != member) {
    throw Error("member {} is not in the view", number_of(member));
  }
  return host_of_[found - ids_.begin()];
}

}  // namespace shoal::engine
