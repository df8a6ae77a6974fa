#include "store/roster.h"

#include "base/error.h"
#include "store/manifest.h"

namespace shoal::store {
namespace {

constexpr const char* kRosterMark = "SHRO";

}  // namespace

wire::StoredSnapshotT describe_snapshot(const std::filesystem::path& run, const std::string& name) {
  const Manifest manifest = load_manifest(snapshot_folder(run, name));
  wire::StoredSnapshotT snapshot{{}, name, manifest.step, manifest.epoch, {}};
  for (const ListedFile& file : manifest.files) snapshot.files.push_back(file.name);
  snapshot.files.emplace_back(kManifestFile);
  return snapshot;
}

std::string encode_roster(wire::RosterT roster) {
  roster.version = kRosterVersion;
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(wire::Roster::Pack(builder, &roster), kRosterMark);
  return {reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize()};
}

wire::RosterT decode_roster(std::string_view bytes) {
  // A string's characters need not be aligned for the numbers in them.
  const std::vector<std::uint8_t> aligned(bytes.begin(), bytes.end());
  flatbuffers::Verifier verifier(aligned.data(), aligned.size());
  if (!verifier.VerifyBuffer<wire::Roster>(kRosterMark)) {
    throw InputError("what etcd has under the job's name is not Shoal's: choose another --job");
  }
  wire::RosterT roster;
  flatbuffers::GetRoot<wire::Roster>(aligned.data())->UnPackTo(&roster);
  if (roster.version > kRosterVersion) {
    throw InputError("the job in etcd has format version {}, and this Shoal reads {}: upgrade it",
                     roster.version, kRosterVersion);
  }
  if (roster.roll && roster.roll->links.size() != roster.roll->view->members.size()) {
    throw InputError("what etcd has of the job is damaged: choose another --job");
  }
  return roster;
}

}  // namespace shoal::store
