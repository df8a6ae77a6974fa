#include "runtime/serve.h"

#include <csignal>

#include "runtime/node.h"

namespace shoal::runtime {

wire::VerdictT serve(const ServeOptions& options) {
  Node node({.store_address = options.store_address,
             .token = options.token,
             .run_dir = options.run_dir,
             .shared_memory = options.shared_memory,
             .capacity = options.capacity,
             .leave_signals = {SIGTERM, SIGUSR1, SIGINT}});
  for (;;) {
    const auto event = node.wait(std::chrono::hours(1));
    if (const auto* exit = std::get_if<engine::Exit>(&event)) return exit->verdict;
  }
}

}  // namespace shoal::runtime
