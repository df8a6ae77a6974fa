#include "platform/devices.h"

#include <algorithm>
#include <chrono>
#include <sstream>
#include <thread>

#include "base/error.h"

namespace shoal::platform {
namespace {

// Without persistence mode, the driver takes seconds for each GPU.
constexpr std::chrono::seconds kPatience{60};

std::string trimmed(const std::string& text) {
  const std::size_t begin = text.find_first_not_of(' ');
  if (begin == std::string::npos) return {};
  return text.substr(begin, text.find_last_not_of(' ') + 1 - begin);
}

bool is_uuid(std::string_view name) { return name.starts_with("GPU-") || name.starts_with("MIG-"); }

std::string list_devices(const std::filesystem::path& program, const Environment& environment) {
  Process process({.arguments = {program, "-L"}, .environment = environment});
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  std::string listing;
  while (std::chrono::steady_clock::now() < deadline) {
    // One broken GPU makes it fail, yet it still lists the others, so the status is not used.
    const bool exited = process.exit().has_value();
    listing += process.out().read();
    if (exited) return listing;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  throw Error("`nvidia-smi -L` does not answer: name the devices in CUDA_VISIBLE_DEVICES");
}

}  // namespace

std::vector<std::string> find_devices(const Environment& environment) {
  if (const auto set = environment.find("CUDA_VISIBLE_DEVICES"); set != environment.end()) {
    return parse_visible_devices(set->second);
  }
  const auto program = find_program("nvidia-smi");
  if (!program) return {};
  return parse_device_listing(list_devices(*program, environment));
}

std::vector<std::string> parse_visible_devices(std::string_view list) {
  std::vector<std::string> devices;
  std::istringstream entries{std::string(list)};
  for (std::string entry; std::getline(entries, entry, ',');) {
    entry = trimmed(entry);
    const bool is_index = !entry.empty() && entry.find_first_not_of("0123456789") == entry.npos;
    if (!is_index && !is_uuid(entry)) break;
    devices.push_back(entry);
  }
  return devices;
}

std::vector<std::string> parse_device_listing(std::string_view listing) {
  constexpr std::string_view kLabel = "(UUID: ";
  std::vector<std::string> devices;
  std::istringstream lines{std::string(listing)};
  for (std::string line; std::getline(lines, line);) {
    const std::size_t label = line.rfind(kLabel);
    const std::size_t end = line.find(')', label);
    if (end == std::string::npos) continue;
    const std::string uuid = line.substr(label + kLabel.size(), end - label - kLabel.size());
    if (!is_uuid(uuid)) continue;
    if (uuid.starts_with("MIG-") && !devices.empty() && devices.back().starts_with("GPU-")) {
      devices.pop_back();
    }
    devices.push_back(uuid);
  }
  return devices;
}

}  // namespace shoal::platform
