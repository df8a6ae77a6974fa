// The decisions about a destination, which touch no file.
#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <algorithm>

#include "cloud/holdings.h"
#include "cloud/tenant.h"

namespace shoal::cloud {
namespace {

using ::testing::HasSubstr;

TEST(StorageAddressTest, SpellsOnePlaceOneWay) {
  for (const char* text : {"s3://bucket/a/b c", "s3://bucket/a/b c/", "s3://bucket//a//b c"}) {
    EXPECT_EQ(StorageAddress::parse(text).path, "a/b c/");
    EXPECT_EQ(StorageAddress::parse(text).text(), "s3://bucket/a/b c");
  }
  for (const char* text : {"s3://bucket", "s3://bucket/"}) {
    EXPECT_EQ(StorageAddress::parse(text).path, "");
    EXPECT_EQ(StorageAddress::parse(text).text(), "s3://bucket");
  }
  EXPECT_EQ(StorageAddress::parse("/no/such/../folder/").text(), "/no/folder");
}

TEST(StorageAddressTest, TakesNoSlipForAFolder) {
  for (const char* text : {"", "s3://", "s3:///key", "s3://a b/c", "s3://bucket/../x", "s3:/bucket",
                           "s3:bucket", "S3://bucket", "gs://bucket/x", "arn:aws:s3:::b", "~/x"}) {
    EXPECT_THROW(StorageAddress::parse(text), InputError) << text;
  }
}

TEST(TenantTest, IsReadAsItWasWrittenAndNothingElseIs) {
  const std::string text = encode_tenant({UINT64_MAX, {"/a/train.py", "\"é\n"}, true, 3});
  EXPECT_EQ(encode_tenant(decode_tenant(text, "there")), text);
  for (std::size_t size = 0; size + 1 < text.size(); ++size)
    EXPECT_THROW(decode_tenant(text.substr(0, size), "there"), InputError);
  EXPECT_THAT(failure_of([] { decode_tenant(R"({"format":"shoal-snapshots","version":2})", ""); }),
              HasSubstr("upgrade"));
}

// As a release stored it, so never to be edited.
TEST(TenantTest, ReadsVersion1) {
  constexpr const char* kStored = R"({
    "format": "shoal-snapshots", "version": 1, "job": "66f8b13267941b09",
    "command": ["/a/train.py", "--lr=1"], "finished": true, "writer": "00000000000000ab"})";
  const Tenant tenant = decode_tenant(kStored, "there");
  EXPECT_EQ(tenant.job, 0x66f8b13267941b09U);
  EXPECT_EQ(tenant.command, (store::Command{"/a/train.py", "--lr=1"}));
  EXPECT_TRUE(tenant.finished);
  EXPECT_EQ(tenant.writer, 0xabU);
}

TEST(TenantTest, KnowsAJobByItsNumberOrElseByItsCommand) {
  const Occupancy there{Tenant{7, {"/a/train.py", "--lr=1"}}, true};
  const store::Command moved{"/b/train.py", "--lr=1"};
  const store::Command other{"/a/train.py", "--lr=2"};
  EXPECT_EQ(admit_to("", there, {.command = moved}), Admission::Resume);
  EXPECT_EQ(admit_to("", there, {9, false, moved}), Admission::Resume);
  EXPECT_EQ(admit_to("", there, {7, true, other}), Admission::Resume);
  EXPECT_EQ(admit_to("", there, {7, true, other, true}), Admission::Begin);
  EXPECT_EQ(admit_to("", there, {9, true, moved, true}), Admission::Begin);
  EXPECT_THROW(admit_to("", there, {9, true, moved}), InputError);
  for (const bool fresh : {false, true}) {
    EXPECT_THROW(admit_to("", there, {0, false, other, fresh}), InputError);
    EXPECT_THROW(admit_to("", {std::nullopt, true}, {7, true, moved, fresh}), InputError);
  }
  EXPECT_THROW(admit_to("", {there.tenant, false}, {.command = other}), InputError);
  EXPECT_EQ(admit_to("", {there.tenant, false}, {0, false, other, true}), Admission::Begin);
}

TEST(HoldingsTest, PruningLeavesTheNewestGoodOnesAndThoseAhead) {
  EXPECT_TRUE(rc::check([] {
    Storage::Sizes listing{{"snapshots/best/manifest.json", 1},
                           {"snapshots/a/step-1-v1-s1/manifest.json", 1}};
    Retention retention{.keep = *rc::gen::inRange<std::size_t>(1, 4),
                        .finished = *rc::gen::arbitrary<bool>()};
    const int newest = *rc::gen::inRange(0, 12);
    std::set<std::string> expected;
    std::size_t kept = 0;
    for (int step = 11; step >= 0; --step) {
      // With no zeros in front, names do not sort by step.
      const std::string name = fmt::format("step-{}-v1-s1", step);
      const bool whole = step == newest || *rc::gen::arbitrary<bool>();
      const bool good = step == newest || (whole && *rc::gen::arbitrary<bool>());
      listing[key_of_part(name, "record.fb")] = 1;
      if (whole) listing[key_of_part(name, "manifest.json")] = 1;
      if (whole && !good) retention.damaged.insert(name);
      if (step == newest) retention.newest = name;
      const bool stays =
          step > newest ? whole && !retention.finished : good && kept++ < retention.keep;
      if (!stays) expected.insert(name);
    }
    std::set<std::string> surplus;
    for (const HeldSnapshot& snapshot : surplus_of(snapshots_among(listing), retention))
      surplus.insert(snapshot.name);
    RC_ASSERT(surplus == expected);
    RC_ASSERT(!surplus.contains(retention.newest));
  }));
}

}  // namespace
}  // namespace shoal::cloud
