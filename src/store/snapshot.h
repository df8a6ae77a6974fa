// Snapshots: a job's whole state on disk, for when more is lost than the redundancy covers.
//
// A snapshot is the folder RUN/snapshots/NAME. Each writer adds a safetensors file, and the
// manifest, written last and atomically, makes it a snapshot. Only names like step-000000120-v3-s45
// are listed and pruned. Failures throw shoal::Error.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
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

// Whether its manifest is there. Nothing is checked.
bool has_snapshot(const std::filesystem::path& run, const std::string& name);

// Removes a snapshot, whole or not.
void remove_snapshot(const std::filesystem::path& run, const std::string& name);

// Removes all but the `keep` newest whole snapshots, and unfinished ones that are not in `pending`.
void prune_snapshots(const std::filesystem::path& run, std::size_t keep,
                     std::span<const std::string> pending);

// The name of the newest snapshot (by ledger step, then serial) whose checksums all hold. `warn`
// hears of each newer one that is torn or corrupt. Throws InputError if a newer Shoal wrote one.
std::optional<std::string> newest_snapshot(const std::filesystem::path& run,
                                           const std::function<void(const std::string&)>& warn);

// Before a job goes on from `good` (or from nothing), moves the damaged snapshots that claim to be
// newer out of the way. Left in place, they would outrank good ones when the next are pruned.
void set_aside_damaged_snapshots(const std::filesystem::path& run,
                                 const std::optional<std::string>& good);

// The same for the snapshots of a history that the job has left: those that are as far on as its
// newest, which is of `step`, or all if it has none. Removes unfinished ones. Returns how many
// moved.
std::size_t set_aside_abandoned_snapshots(const std::filesystem::path& run,
                                          const std::string& newest, std::uint64_t step);

// Removes every snapshot, set aside or not, and the frozen files.
void remove_all_snapshots(const std::filesystem::path& run);

// May be read from several threads, and goes on working if the snapshot is pruned meanwhile.
class SnapshotReader {
 public:
  // Checks the record and every file's size. Every member makes a reader, so the tensors' checksums
  // are left to one call of verify(), which newest_snapshot() makes.
  SnapshotReader(const std::filesystem::path& run, const std::string& name);

  void verify() const;

  [[nodiscard]] const wire::JobRecordT& record() const;
  // Of all its files.
  [[nodiscard]] std::uint64_t bytes() const;
  // Fills `segment.values`, however the parameter was cut when it was written.
  void read(const engine::Segment& segment) const;
  [[nodiscard]] std::vector<std::byte> replica() const;
  // These two last as long as the reader. The frozen file is empty if the ledger names none.
  [[nodiscard]] Bytes replica_in_place() const;
  [[nodiscard]] Bytes frozen_in_place() const;

 private:
  struct Contents;
  std::shared_ptr<const Contents> contents_;
};

}  // namespace shoal::store
