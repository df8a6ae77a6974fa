// The unit in which chunk state goes to a snapshot and comes back.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "engine/wire.h"

namespace shoal::engine {

// Values of one slot of one parameter, from element `offset` of its row-major order.
struct Segment {
  std::string parameter;
  wire::Slot slot = wire::Slot::Weights;
  std::uint64_t offset = 0;
  std::span<float> values;
};

}  // namespace shoal::engine
