#include "net/transport.h"

#include <cstring>
#include <random>
#include <set>
#include <thread>

#include "base/error.h"
#include "net/fixture.h"

namespace shoal::net {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr std::size_t kMiB = std::size_t{1} << 20;

bool same(Bytes left, Bytes right) {
  return left.size() == right.size() &&
         (left.empty() || std::memcmp(left.data(), right.data(), left.size()) == 0);
}

// The parameter names the way that payloads take.
class TransportTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (shared() && !can_share()) GTEST_SKIP() << "/dev/shm is too small";
  }

  static bool shared() { return GetParam() == "SharedMemory"; }
  // The remote ways ask for shared memory too, and must not get it.
  static TransportOptions options() {
    return {.token = kToken,
            .shared_memory = GetParam() != "LocalTcp",
            .plaintext = GetParam() == "RemoteTcp",
            .always_remote = GetParam() == "RemoteTcp" || GetParam() == "Tls"};
  }

  Block patterned(std::size_t size, std::size_t seed = 0) {
    Block block = client.arena.allocate(size);
    fill_pattern(block.bytes(), seed);
    return block;
  }
  bool await_frames(const Peer& peer, std::size_t count) {
    return run_until(loop, [&] { return peer.frames.size() >= count; });
  }
  bool await_closed(const Peer& peer) {
    return run_until(loop, [&] { return !peer.closed.empty(); });
  }

  Loop loop;
  Peer server{loop, options()};
  Peer client{loop, options()};
  LinkId link = client.transport->connect(server.transport->listen());
};

INSTANTIATE_TEST_SUITE_P(Ways, TransportTest,
                         testing::Values("SharedMemory", "LocalTcp", "RemoteTcp", "Tls"),
                         [](const auto& way) { return way.param; });

TEST_P(TransportTest, AFrameSentBeforeTheHandshakeTakesTheChosenWay) {
  const Block block = patterned(kMiB);
  client.transport->send(link, text_bytes("early"), block.bytes());
  ASSERT_TRUE(await_frames(server, 1));
  EXPECT_EQ(server.frames[0].header, "early");
  EXPECT_TRUE(same(server.frames[0].payload.bytes, block.bytes()));
  EXPECT_EQ(client.transport->traffic().shared_bytes, shared() ? kMiB : 0);
  EXPECT_EQ(client.transport->traffic().socket_bytes, shared() ? 0 : kMiB);
  EXPECT_EQ(client.transport->traffic().encrypted_bytes, GetParam() == "Tls" ? kMiB : 0);
}

TEST_P(TransportTest, FramesOfAnySizeArriveWholeAndInOrderBothWays) {
  server.after_frame = [&](const Peer::Frame& frame) {
    server.transport->send(frame.link, text_bytes(frame.header), frame.payload.bytes);
  };
  const Block source = patterned(kMaxPayloadBytes + 64);
  std::mt19937 random(1);
  const auto size_up_to_bits = [&](unsigned bits) {
    const unsigned limit = 1U << (random() % (bits + 1));
    return random() % limit;
  };
  std::vector<std::pair<std::string, Bytes>> sent{
      {"", {}}, {std::string(3 * kMiB + 1, 'h'), source.bytes().first(kMaxPayloadBytes)}};
  for (int i = 0; i < 600; ++i) {
    const std::size_t offset = random() % 64;
    std::string header = std::to_string(i) + std::string(size_up_to_bits(17), 'x');
    sent.emplace_back(std::move(header), source.bytes().subspan(offset, size_up_to_bits(21)));
  }
  for (std::size_t i = 0; i < sent.size(); ++i) {
    client.transport->send(link, text_bytes(sent[i].first), sent[i].second);
    if (i % 100 == 99) {
      ASSERT_TRUE(await_frames(server, i - 50));
    }
  }
  ASSERT_TRUE(await_frames(client, sent.size()));
  for (std::size_t i = 0; i < sent.size(); ++i) {
    ASSERT_TRUE(client.frames[i].header == sent[i].first) << i;
    ASSERT_TRUE(same(client.frames[i].payload.bytes, sent[i].second)) << i;
  }
}

// Nothing follows it, so nothing would wake a link that had stopped short.
TEST_P(TransportTest, TheEndOfABurstArrivesWhateverItsSize) {
  const Block block = patterned(kMaxPayloadBytes);
  for (std::size_t less = 0; less < 200'000; less += 9973) {
    client.transport->send(link, {}, block.bytes().subspan(less));
    for (int i = 0; i < 3; ++i) client.transport->send(link, {}, block.bytes().first(40'000));
    ASSERT_TRUE(await_frames(server, 4));
    server.frames.clear();
  }
}

TEST_P(TransportTest, BlocksMadeAfterTheHandshakeArriveToo) {
  for (std::size_t i = 0; i < 3; ++i) {
    const Block block = patterned((i + 1) * kMiB, i);
    client.transport->send(link, {}, block.bytes());
    ASSERT_TRUE(await_frames(server, i + 1));
    EXPECT_TRUE(same(server.frames[i].payload.bytes, block.bytes()));
  }
  EXPECT_EQ(client.transport->traffic().shared_bytes, shared() ? 6 * kMiB : 0);
}

TEST_P(TransportTest, APayloadOutsideTheArenaGoesOverTheSocket) {
  const std::vector<std::byte> outside(1001, std::byte{7});
  client.transport->send(link, {}, outside);
  ASSERT_TRUE(await_frames(server, 1));
  const Bytes arrived = server.frames[0].payload.bytes;
  EXPECT_TRUE(same(arrived, outside));
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(arrived.data()) % 64, 0U);
  EXPECT_EQ(client.transport->traffic().socket_bytes, outside.size());
}

TEST_P(TransportTest, APayloadOutlivesBothTransportsAndItsSendersArena) {
  std::vector<std::byte> expected(kMiB);
  fill_pattern(expected, 3);
  {
    Peer sender(loop, options());
    const Block block = sender.arena.allocate(kMiB);
    fill_pattern(block.bytes(), 3);
    sender.transport->send(sender.transport->connect(server.transport->listen()), {},
                           block.bytes());
    ASSERT_TRUE(await_frames(server, 1));
  }
  server.transport.reset();
  std::thread([&] {
    const Payload payload = std::move(server.frames[0].payload);
    EXPECT_TRUE(same(payload.bytes, expected));
  }).join();
}

TEST_P(TransportTest, ReleasedPayloadMemoryIsUsedAgain) {
  const Block block = patterned(kMiB);
  std::set<const std::byte*> addresses;
  for (int i = 0; i < 10; ++i) {
    client.transport->send(link, {}, block.bytes());
    ASSERT_TRUE(await_frames(server, 1));
    addresses.insert(server.frames[0].payload.bytes.data());
    server.frames.clear();
  }
  EXPECT_EQ(addresses.size(), 1U);
}

TEST_P(TransportTest, CloseSendsWhatIsQueuedAndHearsNoMore) {
  server.after_frame = [&](const Peer::Frame& frame) {
    server.transport->send(frame.link, text_bytes("unheard"));
  };
  const Block block = patterned(kMiB);
  for (int i = 0; i < 30; ++i) client.transport->send(link, {}, block.bytes());
  client.transport->close(link);
  client.transport->send(link, text_bytes("too late"));
  ASSERT_TRUE(await_closed(server));
  EXPECT_EQ(server.frames.size(), 30U);
  EXPECT_THAT(client.frames, IsEmpty());
  EXPECT_THAT(client.closed, IsEmpty());
}

TEST_P(TransportTest, ClosingFromACallbackStopsDeliveryAtOnce) {
  server.after_frame = [&](const Peer::Frame& frame) { server.transport->close(frame.link); };
  for (int i = 0; i < 5; ++i) client.transport->send(link, text_bytes("frame"));
  ASSERT_TRUE(await_closed(client));
  EXPECT_EQ(server.frames.size(), 1U);
  EXPECT_THAT(server.closed, IsEmpty());
}

TEST_P(TransportTest, APeerThatVanishesInMidStreamIsReportedOnce) {
  const Block block = patterned(kMiB);
  client.transport->send(link, {});
  ASSERT_TRUE(await_frames(server, 1));
  server.transport.reset();
  for (int i = 0; i < 30; ++i) client.transport->send(link, {}, block.bytes());
  ASSERT_TRUE(await_closed(client));
  client.transport->send(link, {}, block.bytes());
  client.transport->close(link);
  EXPECT_THAT(client.closed, ElementsAre(HasSubstr("the peer closed the connection")));
}

TEST_P(TransportTest, SendingMoreThanTheLimitThrowsAndLeavesTheLinkUsable) {
  const Block block = client.arena.allocate(kMaxPayloadBytes + 1);
  EXPECT_THAT([&] { client.transport->send(link, {}, block.bytes()); },
              testing::ThrowsMessage<Error>(HasSubstr("4194305 bytes is over the limit")));
  client.transport->send(link, text_bytes("next"));
  ASSERT_TRUE(await_frames(server, 1));
  EXPECT_EQ(server.frames[0].header, "next");
}

TEST_P(TransportTest, MemoryIsSharedOnlyIfBothEndsWantIt) {
  TransportOptions without = options();
  without.shared_memory = false;
  Peer unwilling(loop, without);
  const Block block = patterned(4096);
  client.transport->send(client.transport->connect(unwilling.transport->listen()), {},
                         block.bytes());
  ASSERT_TRUE(await_frames(unwilling, 1));
  EXPECT_TRUE(same(unwilling.frames[0].payload.bytes, block.bytes()));
  EXPECT_EQ(client.transport->traffic().shared_bytes, 0U);
}

TEST_P(TransportTest, APeerWithAPrivateArenaStillReadsOurs) {
  Peer fallen_back(loop, options(), "");
  const Block block = patterned(4096);
  client.transport->send(client.transport->connect(fallen_back.transport->listen()), {},
                         block.bytes());
  ASSERT_TRUE(await_frames(fallen_back, 1));
  EXPECT_EQ(client.transport->traffic().shared_bytes, shared() ? 4096U : 0U);
}

TEST(Dialling, AFailureIsReportedFromTheLoop) {
  Loop loop;
  Peer client(loop);
  Peer server(loop);
  // The listener goes with the connection still in its queue.
  client.transport->connect(server.transport->listen());
  server.transport.reset();
  for (const char* address : {"", "localhost", "127.0.0.1:99999", "127.0.0.1:5x"}) {
    client.transport->connect(address);
  }
  client.transport->close(client.transport->connect("closed before it failed"));
  EXPECT_THAT(client.refused, IsEmpty());
  ASSERT_TRUE(run_until(loop, [&] { return client.closed.size() + client.refused.size() == 5; }));
  EXPECT_THAT(client.refused, testing::Each(HasSubstr("is not an address")));
  EXPECT_THAT(client.closed, ElementsAre(HasSubstr("Connection refused")));
}

TEST(Dialling, APortThatNobodyListensOnRefuses) {
  Loop loop;
  Peer client(loop);
  const std::string address = Peer(loop).transport->listen();
  client.transport->connect(address);
  ASSERT_TRUE(run_until(loop, [&] { return !client.closed.empty(); }));
  EXPECT_THAT(client.closed, ElementsAre(address + ": Connection refused"));
}

TEST(Token, IsLongAndFresh) {
  EXPECT_EQ(generate_token().size(), 64U);
  EXPECT_NE(generate_token(), generate_token());
}

}  // namespace
}  // namespace shoal::net
