// The embedded store, as `shoal run` hosts it: membership and snapshots behind a loopback port,
// on a thread of its own. Its methods may be called from any thread.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "base/time.h"
#include "store/observer.h"

namespace shoal::runtime {

struct StoreOptions {
  std::string token;
  std::filesystem::path run_dir;
  std::string resume;  // the name of the snapshot to start from, if any
  unsigned redundancy = 0;
  wire::Encoding encoding = wire::Encoding::Auto;
  // The first step waits for this many workers, but no longer than `gather_time`.
  unsigned expected_workers = 1;
  Duration gather_time = std::chrono::seconds(120);
  // A member that says nothing for this long is given up.
  Duration silence = std::chrono::seconds(4);
  bool snapshots = true;
  Duration snapshot_every = std::chrono::minutes(10);
  std::size_t keep_snapshots = 2;
  // Each worker's part of the state, relative to the others'. Empty for equal parts.
  std::vector<double> capacities;
};

class StoreServer {
 public:
  StoreServer(StoreOptions options, store::Observer& observer);
  ~StoreServer();

  // What members get as SHOAL_JOIN.
  [[nodiscard]] const std::string& address() const;

  // Fewer workers will come than were expected, since one has exited.
  void expect_workers(unsigned count);

  // Asks the job to save and stop. The verdict follows, at once if there is no member.
  void halt();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace shoal::runtime
