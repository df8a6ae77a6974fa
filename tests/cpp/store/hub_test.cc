// Who gets into a job, and who is let go. The simulator has the hub's failures.
#include "store/hub.h"

#include <gmock/gmock.h>

#include "base/error.h"
#include "store/roster.h"

namespace shoal::store {
namespace {

using namespace std::chrono_literals;
using net::LinkId;
using wire::Word;

class HubTest : public ::testing::Test, private HubHost {
 protected:
  void open(bool durable, wire::RosterT roster = {}) {
    HubOptions options{.membership = {.gather_time = 1min, .silence = 4s}, .durable = durable};
    hub.emplace(options, static_cast<HubHost&>(*this), std::move(roster));
  }

  template <class Said>
  void say(unsigned link, Said word) {
    hub->on_dispatch(LinkId{link}, make_dispatch(std::move(word)));
    if (std::exchange(finding_, false)) hub->on_found({}, {}, "");
  }

  void attach(unsigned link, unsigned workers) {
    say(link, wire::AttachT{{}, 0, 0, -1, workers, workers});
  }

  void join(unsigned link, unsigned seat) {
    wire::JoinT join;
    join.member = boxed(wire::MemberInfoT{});
    join.member->worker = 0;
    hub->on_dispatch(LinkId{link},
                     relayed(seat, make_message(MemberId::Store, 0, std::move(join))));
  }

  void pass(Duration span) {
    for (const Time until = now_ + span; now_ < until; hub->on_time()) now_ += 200ms;
  }

  // The last word of that kind on a link, or null.
  const wire::WordUnion* heard(unsigned link, Word kind) {
    const auto found = heard_.find({LinkId{link}, kind});
    return found == heard_.end() ? nullptr : &found->second.word;
  }

  std::optional<Hub> hub;
  std::vector<wire::RosterT> writes;
  std::optional<Unfit> resigned;

 private:
  [[nodiscard]] Time now() const override { return now_; }
  void wake_at(Time /*when*/) override {}
  void send(LinkId link, const Dispatch& dispatch) override {
    heard_[{link, dispatch.word.type}] = dispatch;
  }
  std::uint64_t draw_number() override { return ++drawn_; }
  void find_snapshot() override { finding_ = true; }
  void seal(wire::SnapshotBegunT /*snapshot*/, std::vector<wire::SavedT> /*files*/) override {}
  void write(wire::RosterT roster) override {
    writes.push_back(decode_roster(encode_roster(std::move(roster))));
  }
  void discard(const std::string& /*snapshot*/) override {}
  void resign(Unfit why) override { resigned = why; }

  Time now_ = Time{} + 1h;
  std::uint64_t drawn_ = 0;
  bool finding_ = false;
  std::map<std::pair<LinkId, Word>, Dispatch> heard_;
};

TEST_F(HubTest, LaunchersGetRangesOfIndexesThatAreNeverUsedAgain) {
  open(false);
  attach(1, 2);
  attach(2, 3);
  hub->on_closed(LinkId{2}, false);
  attach(3, 1);
  EXPECT_EQ(heard(2, Word::Welcome)->AsWelcome()->first_worker, 2);
  EXPECT_EQ(heard(3, Word::Welcome)->AsWelcome()->first_worker, 5);
}

TEST_F(HubTest, AHostThatWithdrawsIsLetGoWhenItsMembersHaveLeftAndTheLastStopsTheJob) {
  open(false);
  attach(1, 1);
  attach(2, 1);
  join(1, 7);
  say(1, wire::WithdrawT{});
  EXPECT_EQ(heard(1, Word::Relayed)->AsRelayed()->message->body.type, wire::Body::Leaving);
  EXPECT_EQ(heard(1, Word::Dismissed), nullptr);
  say(1, wire::SeatClosedT{{}, 7});
  EXPECT_EQ(heard(1, Word::Dismissed)->AsDismissed()->kind, wire::Dismissal::Left);
  EXPECT_FALSE(heard(2, Word::Company)->AsCompany()->others_train);

  say(2, wire::WithdrawT{});
  EXPECT_EQ(heard(2, Word::Verdict)->AsVerdict()->outcome, wire::Outcome::Stopped);
  attach(3, 1);
  EXPECT_EQ(heard(3, Word::Dismissed)->AsDismissed()->kind, wire::Dismissal::Later);
}

TEST_F(HubTest, AStoreWaitsForItsFirstWorkersWithoutEndButNotForOthers) {
  open(false);
  attach(1, 0);
  pass(1h);
  attach(2, 1);
  hub->on_closed(LinkId{2}, false);
  pass(59s);
  EXPECT_EQ(heard(1, Word::Verdict), nullptr);
  pass(2s);
  EXPECT_NE(heard(1, Word::Verdict), nullptr);
}

TEST_F(HubTest, NobodyHearsOfAViewBeforeEtcdHasItAndTheNextStoreGoesOnFromIt) {
  open(true);
  attach(1, 1);
  EXPECT_EQ(heard(1, Word::Welcome), nullptr);
  hub->on_written();
  const wire::WelcomeT welcome = *heard(1, Word::Welcome)->AsWelcome();
  join(1, 7);
  EXPECT_EQ(heard(1, Word::Relayed), nullptr);
  const std::uint64_t view = writes.back().roll->view_number;

  open(true, writes.back());
  say(2, wire::AttachT{{}, welcome.round, welcome.launcher, 0, 1, 1, {7}});
  say(3, wire::AttachT{{}, welcome.round + 1, 1, 0, 1, 1});
  pass(200ms);
  hub->on_written();
  hub->on_written();
  const Message& message = *heard(2, Word::Relayed)->AsRelayed()->message;
  EXPECT_GT(message.view, view);
  EXPECT_EQ(message.body.AsView()->you, MemberId{1});
  EXPECT_EQ(heard(3, Word::Verdict)->AsVerdict()->outcome, wire::Outcome::Lost);
}

TEST_F(HubTest, AStoreThatLacksTheNewestSnapshotBeginsNoRound) {
  wire::RosterT roster;
  roster.kept = boxed(wire::KeptT{});
  roster.kept->newest = boxed(wire::StoredSnapshotT{{}, "step-000000090-v1-s9", 90});
  open(true, roster);
  attach(1, 1);
  EXPECT_EQ(resigned, Unfit::LacksSnapshot);
  EXPECT_TRUE(writes.empty());
}

// As a release stored it, so never to be edited.
TEST(Roster, ReadsVersion1) {
  const std::string hex =
      "200000005348524f0000000014003400040018002000280008000c0010001400140000000100000003000000"
      "0400000000010000340000000700000000000000090000000000000002000000000000000000000014002000"
      "1800040008000c000000000010001400140000000800000058000000280000001c0000000c00000006000000"
      "000000000100000061000600080007000600000000000001010000000b000000000000000000000000001a00"
      "1800000008000c00000000000700000000000000000010001a0000000000000110000000010000005a000000"
      "00000000010000001400000000000e001400040008000c00000010000e000000080000001400000003000000"
      "0400000001000000610000000b0000003139322e302e322e313a350000000a0010000000040008000a000000"
      "1800000005000000000000000c001c0004000c00140008000c00000034000000140000005a00000000000000"
      "010000000000000001000000040000000d0000006d616e69666573742e6a736f6e0000001400000073746570"
      "2d3030303030303039302d76312d733900000000";
  std::string bytes;
  for (std::size_t at = 0; at < hex.size(); at += 2) {
    bytes += static_cast<char>(std::stoi(hex.substr(at, 2), nullptr, 16));
  }
  const wire::RosterT roster = decode_roster(bytes);
  EXPECT_EQ(std::tie(roster.job, roster.writer, roster.round), std::tuple(7U, 9U, 2U));
  EXPECT_EQ(std::tie(roster.last_launcher, roster.next_worker), std::tuple(3U, 4));
  EXPECT_EQ(roster.kept->frozen, 5U);
  EXPECT_EQ(newest_snapshot_of(roster)->name, "step-000000090-v1-s9");
  EXPECT_EQ(newest_snapshot_of(roster)->step, 90U);
  EXPECT_EQ(std::tie(roster.roll->view_number, roster.roll->last_id), std::tuple(6U, 8U));
  EXPECT_EQ(roster.roll->view->saved_step, 90U);
  EXPECT_EQ(roster.roll->view->members.at(0).address, "192.0.2.1:5");
  EXPECT_TRUE(ended_with(roster, wire::Outcome::Stopped));
}

TEST(Roster, WhatIsNotARosterOrIsNewerIsRefused) {
  EXPECT_THROW(decode_roster(""), InputError);
  EXPECT_THROW(decode_roster("somebody else's value, which is long enough"), InputError);
  wire::RosterT newer;
  newer.version = kRosterVersion + 1;
  flatbuffers::FlatBufferBuilder builder;
  builder.Finish(wire::Roster::Pack(builder, &newer), "SHRO");
  const std::string bytes(builder.GetBufferPointer(),
                          builder.GetBufferPointer() + builder.GetSize());
  EXPECT_THAT([&] { decode_roster(bytes); },
              ::testing::ThrowsMessage<InputError>(::testing::HasSubstr("upgrade")));
}

}  // namespace
}  // namespace shoal::store
