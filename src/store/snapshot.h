// Snapshots: a job's whole state on disk, for when more is lost than the redundancy covers.
//
// A snapshot is the folder RUN/snapshots/NAME. Each writer adds a safetensors file, and the
// manifest, written last and atomically, makes it a snapshot. Failures throw shoal::Error.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/segment.h"
#include "engine/wire.h"

namespace shoal::store {

// These two make one writer's file durable. They report a failure in the result's `error`.
wire::SavedT write_segments(const std::filesystem::path& run, const std::string& name,
                            MemberId writer, std::span<const engine::Segment> segments);
// `replica` is itself a safetensors file, with the model's tensors under "model/KEY".
wire::SavedT write_replica(const std::filesystem::path& run, const std::string& name,
                           Bytes replica);

void write_manifest(const std::filesystem::path& run, const std::string& name,
                    const wire::JobRecordT& record, std::span<const wire::SavedT> files);

// Removes a snapshot, whole or not.
void remove_snapshot(const std::filesystem::path& run, const std::string& name);

// Removes all but the `keep` newest whole snapshots, and unfinished ones that are not in `pending`.
void prune_snapshots(const std::filesystem::path& run, std::size_t keep,
                     std::span<const std::string> pending);

// The name of the newest snapshot (by ledger step, then serial) whose checksums all hold. `warn`
// hears of each newer one that is torn or corrupt.
std::optional<std::string> newest_snapshot(const std::filesystem::path& run,
                                           const std::function<void(const std::string&)>& warn);

class SnapshotReader {
 public:
  SnapshotReader(const std::filesystem::path& run, const std::string& name);

  [[nodiscard]] const wire::JobRecordT& record() const;
  // Fills `segment.values`, however the parameter was cut when it was written.
  void read(const engine::Segment& segment) const;
  [[nodiscard]] std::vector<std::byte> replica() const;
};

}  // namespace shoal::store
