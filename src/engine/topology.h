// The members of a view, grouped by host. Hosts are numbered in the order of their oldest members.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/wire.h"

namespace shoal::engine {

class Topology {
 public:
  Topology() = default;
  explicit Topology(const wire::ViewT& view);

  [[nodiscard]] bool contains(MemberId member) const;
  // Throws shoal::Error if the member is not in the view.
  [[nodiscard]] std::uint32_t host_of(MemberId member) const;

  [[nodiscard]] std::uint32_t host_count() const { return hosts_.size(); }
  [[nodiscard]] std::span<const MemberId> members_on(std::uint32_t host) const {
    return hosts_[host].members;
  }
  [[nodiscard]] unsigned workers_on(std::uint32_t host) const { return hosts_[host].workers; }

 private:
  struct Machine {
    std::vector<MemberId> members;
    unsigned workers = 0;
  };

  std::vector<MemberId> ids_;  // ascending, as in the view
  std::vector<std::uint32_t> host_of_;
  std::vector<Machine> hosts_;
};

}  // namespace shoal::engine
