// Runs one seed: a job, and all that goes wrong while it trains.
#pragma once

#include <cstdint>

#include "simulator/cluster.h"

namespace shoal::sim {

// Throws Violation. With `trace`, prints every message and fault.
void run_seed(std::uint64_t seed, Tally& tally, bool trace);

}  // namespace shoal::sim
