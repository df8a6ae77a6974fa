// What etcd keeps of a job: enough for any launcher to carry on its store.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "store/dispatch.h"

namespace shoal::store {

inline constexpr std::uint32_t kRosterVersion = 1;

// From its manifest. Throws Error.
wire::StoredSnapshotT describe_snapshot(const std::filesystem::path& run, const std::string& name);

std::string encode_roster(wire::RosterT roster);
// Throws InputError if the bytes are no roster, or if a newer Shoal wrote them.
wire::RosterT decode_roster(std::string_view bytes);

// Whether a round has begun and has no verdict.
inline bool is_running(const wire::RosterT& roster) { return roster.roll && !roster.roll->verdict; }

inline bool ended_with(const wire::RosterT& roster, wire::Outcome outcome) {
  return roster.roll && roster.roll->verdict && roster.roll->verdict->outcome == outcome;
}

// With a reason, the last snapshot failed, and the job can be resumed.
inline bool is_finished(const wire::RosterT& roster) {
  return ended_with(roster, wire::Outcome::Finished) && roster.roll->verdict->reason.empty();
}

// Null if the job has taken none.
inline const wire::StoredSnapshotT* newest_snapshot_of(const wire::RosterT& roster) {
  return roster.kept ? roster.kept->newest.get() : nullptr;
}

}  // namespace shoal::store
