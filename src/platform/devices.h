// The GPUs and MIG slices of this host, each as CUDA_VISIBLE_DEVICES would name it alone.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "platform/process.h"

namespace shoal::platform {

// Those that CUDA_VISIBLE_DEVICES names if it is set, and else those that `nvidia-smi -L` lists.
// Empty if there is no driver. Throws shoal::Error if nvidia-smi hangs.
std::vector<std::string> find_devices(const Environment& environment);

// As CUDA does, stops at the first entry that is not a device, such as "-1".
std::vector<std::string> parse_visible_devices(std::string_view list);

// A GPU that is cut into slices counts as its slices. UUIDs are used because CUDA and nvidia-smi
// may number GPUs differently.
std::vector<std::string> parse_device_listing(std::string_view listing);

}  // namespace shoal::platform
