#include "runtime/memory.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>

namespace shoal::runtime {

std::uint64_t usable_memory() {
  auto bytes = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGE_SIZE);
  std::ifstream groups("/proc/self/cgroup");
  // Lines are ID:CONTROLLERS:PATH, and version 2 names no controllers. Any ancestor may set a
  // limit.
  for (std::string line; std::getline(groups, line);) {
    const bool old = line.find(":memory:") != std::string::npos;
    if (!old && !line.starts_with("0::")) continue;
    const std::filesystem::path root = old ? "/sys/fs/cgroup/memory" : "/sys/fs/cgroup";
    std::filesystem::path group = line.substr(line.find(':', line.find(':') + 1) + 1);
    for (;; group = group.parent_path()) {
      std::ifstream file(root / group.relative_path() /
                         (old ? "memory.limit_in_bytes" : "memory.max"));
      if (std::uint64_t limit = 0; file >> limit) bytes = std::min(bytes, limit);
      if (!group.has_relative_path()) break;
    }
  }
  return bytes;
}

}  // namespace shoal::runtime
