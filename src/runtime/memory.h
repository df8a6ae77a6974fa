// How much memory this process may use.
#pragma once

#include <cstdint>

namespace shoal::runtime {

// The host's memory in bytes, or less where a container or a batch system sets a cgroup limit.
std::uint64_t usable_memory();

}  // namespace shoal::runtime
