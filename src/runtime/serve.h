// A member that holds state and trains nothing.
#pragma once

#include <filesystem>
#include <string>

#include "engine/wire.h"

namespace shoal::runtime {

struct ServeOptions {
  std::string store_address;
  std::string token;
  std::filesystem::path run_dir;
  bool shared_memory = true;
  double capacity = 1;
};

// Returns when the job ends, or when SIGTERM, SIGUSR1 or SIGINT has made it hand its state over.
wire::VerdictT serve(const ServeOptions& options);

}  // namespace shoal::runtime
