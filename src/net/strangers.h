// Keeps a flood of connections that prove nothing from crowding out members, or filling the log.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "base/time.h"
#include "net/transport.h"

namespace shoal::net {

struct Stranger {
  LinkId link;
  std::string host;
};

// The oldest of the host that has most, so that a flood pushes out only its own. `strangers` has
// the oldest first, and is not empty.
LinkId first_to_go(std::span<const Stranger> strangers);

// Passes on a burst of reports, and then one now and then, which counts those left out.
class StrangerReports {
 public:
  static constexpr int kBurst = 8;
  static constexpr Duration kInterval = std::chrono::seconds(30);

  explicit StrangerReports(Receiver& receiver) : receiver_(receiver) {}

  void report(const std::string& reason, Time now);

 private:
  Receiver& receiver_;
  Time paid_until_;  // each report costs one interval
  std::uint64_t left_out_ = 0;
};

}  // namespace shoal::net
