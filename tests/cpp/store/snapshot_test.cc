#include "store/snapshot.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <numeric>

#include "base/error.h"
#include "store/files.h"
#include "store/manifest.h"
#include "store/scratch.h"

namespace shoal::store {
namespace {

namespace fs = std::filesystem;
using test::read_text;
using test::write_text;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

wire::JobRecordT record_at(std::uint64_t step, std::uint64_t serial = 1) {
  wire::JobRecordT record;
  record.charter = std::make_unique<wire::CharterT>();
  record.ledger = std::make_unique<wire::LedgerT>();
  record.ledger->step = step;
  record.ledger->serial = serial;
  return record;
}

class SnapshotTest : public ::testing::Test {
 protected:
  std::string take(std::uint64_t step, std::uint64_t serial = 1, std::uint64_t frozen = 0) {
    std::string name = fmt::format("step-{:09}-v1-s{}", step, serial);
    const wire::SavedT saved = write_values(name);
    wire::JobRecordT record = record_at(step, serial);
    record.ledger->frozen = frozen;
    write_manifest(run.path(), name, record, std::span(&saved, 1));
    return name;
  }

  wire::SavedT write_values(const std::string& name) {
    const engine::Segment segment{.parameter = "w", .values = values};
    return write_segments(run.path(), name, MemberId{1}, std::span(&segment, 1));
  }

  std::optional<std::string> newest() {
    warnings.clear();
    return newest_snapshot(run.path(), [&](const std::string& text) { warnings.push_back(text); });
  }

  fs::path folder(const std::string& name) { return snapshot_folder(run.path(), name); }
  std::vector<std::string> names() { return names_in(run / "snapshots"); }

  test::Scratch run;
  std::vector<float> values{1, 2, 3};
  std::vector<std::string> warnings;
};

TEST_F(SnapshotTest, ReadsAnyRangeHoweverItWasCut) {
  EXPECT_TRUE(rc::check([&] {
    std::vector<float> all(*rc::gen::inRange<std::size_t>(1, 200));
    std::iota(all.begin(), all.end(), 0.5F);
    const auto segment_of = [](std::size_t offset, std::span<float> part) {
      return engine::Segment{"a/1/b", wire::Slot::SecondMoment, offset, part};
    };
    std::array<std::vector<engine::Segment>, 2> held;
    for (std::size_t at = 0, count = 0; at < all.size(); at += count) {
      count = *rc::gen::inRange<std::size_t>(1, all.size() - at + 1);
      held.at(*rc::gen::inRange(0, 2)).push_back(segment_of(at, std::span(all).subspan(at, count)));
    }
    const std::vector files{write_segments(run.path(), "step-1", MemberId{1}, held[0]),
                            write_segments(run.path(), "step-1", MemberId{2}, held[1])};
    write_manifest(run.path(), "step-1", record_at(1), files);

    const auto begin = *rc::gen::inRange<std::size_t>(0, all.size());
    std::vector<float> got(*rc::gen::inRange<std::size_t>(0, all.size() - begin + 1));
    SnapshotReader(run.path(), "step-1").read(segment_of(begin, got));
    RC_ASSERT(std::equal(got.begin(), got.end(), &all[begin]));
  }));
}

TEST_F(SnapshotTest, RefusesToReadWhatWasNotWritten) {
  const SnapshotReader reader(run.path(), take(1));
  EXPECT_THROW(reader.read({"w", wire::Slot::Weights, 1, values}), Error);
  EXPECT_THROW(reader.read({"w", wire::Slot::Average, 0, values}), Error);
  EXPECT_THROW(reader.read({"x", wire::Slot::Weights, 0, values}), Error);
  EXPECT_THROW(std::ignore = reader.replica(), Error);
}

TEST_F(SnapshotTest, KeepsAReplicaAndTheRecord) {
  const wire::SavedT saved = write_replica(run.path(), "step-7", bytes_of("replica"));
  EXPECT_EQ(saved.checksum, fingerprint(bytes_of("replica")));
  write_manifest(run.path(), "step-7", record_at(7), std::span(&saved, 1));
  const SnapshotReader reader(run.path(), "step-7");
  remove_snapshot(run.path(), "step-7");
  EXPECT_EQ(text_of(reader.replica()), "replica");
  EXPECT_EQ(reader.record().ledger->step, 7U);
}

TEST_F(SnapshotTest, TheNewestIsByStepAndThenSerial) {
  EXPECT_EQ(newest(), std::nullopt);
  take(4, 99);
  take(5, 9);
  const std::string last = take(5, 10);
  EXPECT_EQ(newest(), last);
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(SnapshotTest, ATruncatedOrMissingFileFallsBack) {
  const std::string older = take(1);
  for (const char* file : {"manifest.json", "record.fb", "member-1.safetensors"}) {
    const fs::path path = folder(take(2)) / file;
    fs::resize_file(path, fs::file_size(path) / 2);
    EXPECT_EQ(newest(), older) << file;
    EXPECT_THAT(warnings, ElementsAre(HasSubstr(file)));
    fs::remove(path);
    EXPECT_EQ(newest(), older) << file;
  }
}

TEST_F(SnapshotTest, AFlippedBitFallsBack) {
  const std::string older = take(1);
  const std::string newer = take(2);
  EXPECT_TRUE(rc::check([&] {
    const fs::path path = folder(newer) / *rc::gen::element("record.fb", "member-1.safetensors");
    const std::string good = read_text(path);
    std::string bad = good;
    char& byte = bad[*rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, bad.size()))];
    byte = static_cast<char>(byte ^ (1 << *rc::gen::inRange(0, 8)));
    write_text(path, bad);
    const auto found = newest();
    write_text(path, good);
    RC_ASSERT(found.value() == older);
  }));
}

TEST_F(SnapshotTest, NeedsItsFrozenFile) {
  const std::string older = take(1);
  EXPECT_THROW(take(2, 1, 0xab), Error);
  std::string text = test::read_text(folder(older) / "member-1.safetensors");
  const std::uint64_t number = fingerprint(std::as_bytes(std::span(text)));
  const fs::path frozen = run / fmt::format("frozen-{:016x}.safetensors", number);
  test::write_text(frozen, text);
  const std::string newer = take(2, 1, number);
  EXPECT_EQ(newest(), newer);
  text.back() ^= 1;
  test::write_text(frozen, text);
  EXPECT_EQ(newest(), older);
  fs::resize_file(frozen, fs::file_size(frozen) - 1);
  EXPECT_EQ(newest(), older);
  fs::remove(frozen);
  EXPECT_EQ(newest(), older);
}

TEST_F(SnapshotTest, ANewerFormatIsAnErrorAndIsKept) {
  take(1);
  const std::string future = take(2);
  write_text(folder(future) / "manifest.json", R"({"version": 2})");
  EXPECT_THROW(newest(), InputError);
  prune_snapshots(run.path(), 0, {});
  EXPECT_THAT(names(), ElementsAre(future));
}

TEST_F(SnapshotTest, PrunesOldAndAbandonedOnes) {
  take(1);
  const std::string second = take(2);
  const std::string third = take(3);
  write_values("step-4");
  const std::vector<std::string> pending{write_values("step-5").name};
  prune_snapshots(run.path(), 2, pending);
  EXPECT_THAT(names(), ElementsAre(second, third, "step-5"));
}

TEST_F(SnapshotTest, ThoseOfAHistoryThatTheJobLeftDoNotOutrankItsOwn) {
  const std::string older = take(1);
  const std::string ours = take(5);
  const std::string rival = take(5, 2);
  const std::string ahead = take(9);
  write_values("step-4");
  EXPECT_EQ(set_aside_abandoned_snapshots(run.path(), ours, 5), 2U);
  EXPECT_THAT(names(), ElementsAre(older, ours));
  EXPECT_THAT(names_in(run / "abandoned-snapshots"), ElementsAre(rival, ahead));
}

TEST_F(SnapshotTest, LeavesTheUsersFilesAlone) {
  const std::string name = take(1);
  fs::copy(folder(name), folder(name + "-best"));
  write_text(folder(name) / "notes.txt", "mine");
  prune_snapshots(run.path(), 0, {});
  remove_all_snapshots(run.path());
  EXPECT_THAT(names_in(folder(name)), ElementsAre("notes.txt"));
  EXPECT_EQ(names_in(folder(name + "-best")).size(), 3U);
}

TEST_F(SnapshotTest, ADamagedOneDoesNotOutrankThoseTakenAfterGoingBack) {
  take(1);
  const std::string damaged = take(9);
  fs::remove(folder(damaged) / "record.fb");
  set_aside_damaged_snapshots(run.path(), newest());
  const std::string next = take(2);
  prune_snapshots(run.path(), 1, {});
  EXPECT_EQ(newest(), next);
  EXPECT_THAT(names_in(run / "damaged-snapshots"), ElementsAre(damaged));
}

TEST_F(SnapshotTest, RefusesNamesThatAreNotPlain) {
  for (const char* name : {"", ".", "..", "../up", "/root", "a/b", "a b"}) {
    EXPECT_THAT(write_values(name).error, HasSubstr("plain")) << name;
    EXPECT_THROW(remove_snapshot(run.path(), name), Error);
  }
  wire::SavedT saved = write_values("step-1");
  saved.file = "../step-1/" + saved.file;
  EXPECT_THROW(write_manifest(run.path(), "step-1", record_at(1), std::span(&saved, 1)), Error);
}

TEST_F(SnapshotTest, AFullDiskIsReportedAndLeavesNothing) {
  wire::SavedT saved;
  {
    const test::FullDisk full(20);
    saved = write_values("step-1");
  }
  EXPECT_THAT(saved.error, HasSubstr("cannot write"));
  EXPECT_THAT(names_in(folder("step-1")), IsEmpty());
}

}  // namespace
}  // namespace shoal::store
