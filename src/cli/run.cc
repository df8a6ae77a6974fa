// shoal run: settles the defaults, claims the run folder and hands over to the launcher.
#include <algorithm>

#include "base/error.h"
#include "base/units.h"
#include "cli/capacity.h"
#include "cli/commands.h"
#include "cli/launcher.h"
#include "cli/script.h"
#include "net/transport.h"
#include "platform/devices.h"

namespace shoal::cli {
namespace fs = std::filesystem;
namespace {

store::Command command_of(const Script& script) {
  store::Command command{fs::weakly_canonical(fs::absolute(script.path))};
  command.insert(command.end(), script.arguments.begin(), script.arguments.end());
  return command;
}

fs::path run_dir_of(const RunOptions& options, const store::Command& command) {
  if (!options.run_dir.empty()) return options.run_dir;
  std::string name = fs::path(options.script.path).stem();
  if (name.find_first_not_of('.') == std::string::npos) name = "script";
  return store::choose_run_folder(fs::path("shoal-runs") / name, command, options.fresh);
}

runtime::StoreOptions store_options(const RunOptions& options, unsigned workers) {
  runtime::StoreOptions store;
  store.token = net::generate_token();

  store.redundancy = options.redundancy.value_or(workers > 1 ? 1 : 0);
  if (options.encoding != "auto") {
    store.encoding = options.encoding == "parity" ? wire::Encoding::Parity : wire::Encoding::Mirror;
  }
  if (!options.capacity.empty()) store.capacities = parse_capacities(options.capacity, workers);
  store.silence = parse_duration(options.silence);
  store.snapshots = options.snapshot_every != "never";
  if (store.snapshots) store.snapshot_every = parse_duration(options.snapshot_every);
  store.keep_snapshots = options.keep_snapshots;
  return store;
}

void add_settings(platform::Launch& launch, const RunOptions& options, unsigned workers,
                  const runtime::StoreOptions& store) {
  const platform::Environment settings{
      {"SHOAL_TOKEN", store.token},
      {"SHOAL_RUN_DIR", store.run_dir},
      {"SHOAL_WORKERS", std::to_string(workers)},
      {"SHOAL_REDUNDANCY", std::to_string(store.redundancy)},
      {"SHOAL_ENCODING", options.encoding},
      {"SHOAL_RESTARTS", std::to_string(options.restarts)},
      {"SHOAL_TRANSPORT", options.transport},
      {"SHOAL_SYNC", options.sync},
      {"SHOAL_SNAPSHOT_EVERY", options.snapshot_every},
      {"SHOAL_KEEP_SNAPSHOTS", std::to_string(options.keep_snapshots)},
      {"SHOAL_SILENCE", options.silence},
      {"SHOAL_PYTHON", launch.arguments.front()}};
  for (const auto& [name, value] : settings) launch.environment[name] = value;
  // By default each worker would start a thread for every core.
  launch.environment.try_emplace("OMP_NUM_THREADS",
                                 std::to_string(std::max(1U, platform::usable_cores() / workers)));
}

}  // namespace

int execute(const RunOptions& options) {
  platform::Launch launch = launch_of(options.script);
  const std::vector<std::string> devices = platform::find_devices(launch.environment);
  const unsigned workers = options.workers.value_or(
      static_cast<unsigned>(std::clamp<std::size_t>(devices.size(), 1, kMostWorkers)));

  const store::Command command = command_of(options.script);
  const fs::path run_dir = run_dir_of(options, command);
  // Wrong flags are refused before --fresh discards anything.
  runtime::StoreOptions store = store_options(options, workers);
  const store::RunFolder folder(run_dir, command, options.fresh);
  store.run_dir = folder.path();

  Plan plan{.store = std::move(store),
            .restarts = options.restarts,
            .run_dir = run_dir,
            .fresh = options.fresh};
  add_settings(launch, options, workers, plan.store);
  for (unsigned worker = 0; worker < workers; ++worker) {
    platform::Environment& environment = plan.workers.emplace_back(launch).environment;
    environment["SHOAL_WORKER_INDEX"] = std::to_string(worker);
    if (!devices.empty()) environment["CUDA_VISIBLE_DEVICES"] = devices[worker % devices.size()];
  }
  return Launcher(std::move(plan), folder).run();
}

}  // namespace shoal::cli
