// Whatever comes over a link that has proved the token, a member reports it and does not crash.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "engine/member.h"

namespace shoal::engine {
namespace {

constexpr MemberId kOther{1};
constexpr MemberId kSelf{2};

// Keeps what the member tells the store.
class Recorder : public Host {
 public:
  std::vector<std::string> warnings;
  std::vector<MemberId> accused;

 private:
  [[nodiscard]] Time now() const override { return {}; }
  void send(MemberId /*to*/, const Message& message, Bytes /*payload*/) override {
    if (const auto* notice = message.body.AsNotice()) warnings.push_back(notice->text);
    if (const auto* accuse = message.body.AsAccuse()) accused.push_back(accuse->member);
  }
  void wake_at(Time /*when*/) override {}
  net::Arena& arena() override { return arena_; }
  void parallel(std::size_t /*count*/, const std::function<void(std::size_t)>& /*task*/) override {}
  [[nodiscard]] std::size_t threads() const override { return 1; }
  void use_view(const wire::ViewT& /*view*/) override {}
  void save(MemberId /*writer*/, SnapshotPart /*part*/) override {}
  const wire::JobRecordT& read_record(const std::string& /*name*/) override { throw Error("none"); }
  void read_segment(const std::string& /*name*/, const Segment& /*segment*/) override {}
  std::vector<std::byte> read_replica(const std::string& /*name*/) override { return {}; }
  void deliver(Delivery /*delivery*/) override {}
  [[nodiscard]] bool script_in_piece() const override { return false; }
  void exit(Exit /*exit*/) override {}

  net::Arena arena_;
};

wire::CharterT small_charter() {
  wire::CharterT charter;
  charter.parameters.push_back({{}, "weight", {"weight"}, {3}, "F32"});
  return charter;
}

template <class Body>
void expect_reported(Body body, Bytes payload, const std::string& words) {
  Recorder host;
  Member member(host, {});
  wire::ViewT view;
  view.you = kSelf;
  view.members = {{{}, kOther}, {{}, kSelf}};
  member.on_message(make_message(MemberId::Store, 1, view), {});
  member.on_message(make_message(kOther, 1, small_charter()), {});
  member.on_message(make_message(kOther, 1, std::move(body)), {payload, nullptr});
  EXPECT_THAT(host.warnings, testing::ElementsAre(testing::HasSubstr(words)));
  EXPECT_THAT(host.accused, testing::ElementsAre(kOther));
}

TEST(BadMessages, AreReportedAndTheirSenderAccused) {
  const std::array<float, 2> two{};
  const Bytes payload = std::as_bytes(std::span(two));
  expect_reported(wire::GradientT{{}, ShareId{1}, 0, 0}, payload, "which has 3 values");
  expect_reported(wire::GradientT{{}, ShareId{1}, 0, 99}, payload, "bad Gradient");
  expect_reported(wire::SumT{{}, 1, 0}, payload, "bad Sum");
  expect_reported(wire::PartialT{{}, 1, 0}, payload, "which has 3 values");
  expect_reported(wire::ReduceT{}, {}, "for another placement");
  expect_reported(wire::ProbeT{{}, {MemberId{9}}}, {}, "helpers that are in the view");
  expect_reported(wire::EchoT{{}, true}, payload, "no probe is under way");
  expect_reported(wire::DataT{{}, wire::Purpose::Relay}, payload, "bad Data");
  expect_reported(wire::DataT{}, payload, "bad Data");
  expect_reported(wire::FetchT{{}, wire::Purpose::Model, 0, {{7, wire::Slot::Weights}}}, {},
                  "bad Fetch");
  expect_reported(wire::LedgerT{}, {}, "does not fit the charter");
  expect_reported(wire::PlacementT{{}, 1, {0, 5}, {kSelf}}, {}, "out of order");
  expect_reported(wire::PreparedT{}, {}, "does not coordinate");
}

TEST(BadMessages, DamagedBytesAreRefusedOrDecodeToSomethingWhole) {
  flatbuffers::FlatBufferBuilder builder;
  const Bytes sound = encode(make_message(kOther, 1, small_charter()), builder);
  ASSERT_EQ(decode(sound)->body.AsCharter()->parameters.at(0).name, "weight");

  std::mt19937 random(1);
  flatbuffers::FlatBufferBuilder again;
  int refused = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    std::vector<std::byte> bytes(sound.begin(), sound.end());
    if (trial % 4 == 0) bytes.resize(1 + random() % bytes.size());
    bytes[random() % bytes.size()] = static_cast<std::byte>(random());
    const std::optional<Message> message = decode(bytes);
    if (message) {
      EXPECT_TRUE(decode(encode(*message, again)));
    } else {
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
  EXPECT_FALSE(decode({}));
}

}  // namespace
}  // namespace shoal::engine
