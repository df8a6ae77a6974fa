// What a transport makes of peers that are wrong: before the proof, and after it.
#include "net/handshake.h"

#include <sys/socket.h>

#include <cstring>

#include "base/error.h"
#include "net/fixture.h"
#include "net/frame.h"
#include "net/socket.h"

namespace shoal::net {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

// A byte at a time, as the worst of networks would.
void feed(Handshake& handshake, Bytes bytes) {
  for (const std::byte byte : bytes) {
    handshake.space()[0] = byte;
    handshake.received(1);
  }
}

TEST(Handshake, AProofFromAnotherConnectionIsRefused) {
  Handshake dialler(Role::kDialler, kToken, {});
  Handshake listener(Role::kListener, kToken, {});
  feed(dialler, listener.take_output());
  const std::vector<std::byte> hello_and_proof = dialler.take_output();
  feed(listener, hello_and_proof);
  EXPECT_TRUE(listener.proved());

  Handshake second(Role::kListener, kToken, {});
  EXPECT_THAT([&] { feed(second, hello_and_proof); }, ThrowsMessage<Error>(HasSubstr("token")));
}

TEST(Handshake, AnEchoProvesNothing) {
  Handshake dialler(Role::kDialler, kToken, {});
  feed(dialler, dialler.take_output());
  EXPECT_THAT([&] { feed(dialler, dialler.take_output()); },
              ThrowsMessage<Error>(HasSubstr("token")));
}

TEST(Handshake, AnOfferWithAnotherIdentityIsDeclined) {
  if (!can_share()) GTEST_SKIP() << "/dev/shm is too small";
  const Arena arena({"/dev/shm"});
  Offer offer = arena.shared_file()->offer();
  EXPECT_NE(PeerFile::open(offer), nullptr);
  offer.identity[0] ^= 1;
  EXPECT_EQ(PeerFile::open(offer), nullptr);
}

class WrongPeerTest : public testing::Test {
 protected:
  void write(const Socket& socket, Bytes bytes) {
    ASSERT_TRUE(run_until(loop, [&] {
      const ssize_t count =
          ::send(socket.descriptor.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
      if (count > 0) bytes = bytes.subspan(count);
      return bytes.empty();
    }));
  }

  std::string read_to_end(const Socket& socket) {
    std::string all;
    EXPECT_TRUE(run_until(loop, [&] {
      std::array<char, 4096> part{};
      const ssize_t count = ::recv(socket.descriptor.get(), part.data(), part.size(), 0);
      if (count > 0) all.append(part.data(), count);
      return count == 0 || (count < 0 && errno != EAGAIN);
    }));
    return all;
  }

  // A socket on which the test has shaken hands, and may now write anything.
  Socket proved_socket(std::optional<Offer> offer = {}) {
    Socket socket = dial(address);
    Handshake handshake(Role::kDialler, kToken, offer);
    while (!handshake.done() && !HasFailure()) {
      write(socket, handshake.take_output());
      ssize_t count = 0;
      EXPECT_TRUE(run_until(loop, [&] {
        const std::span<std::byte> space = handshake.space();
        if (count <= 0) count = ::recv(socket.descriptor.get(), space.data(), space.size(), 0);
        return count > 0;
      }));
      if (count > 0) handshake.received(count);
    }
    return socket;
  }

  void expect_refusal(const Socket& socket, const FramePrefix& prefix, const std::string& reason) {
    server.closed.clear();
    write(socket, bytes_of(prefix));
    EXPECT_THAT(read_to_end(socket), HasSubstr(reason));
    EXPECT_THAT(server.closed, ElementsAre(HasSubstr(reason)));
    EXPECT_THAT(server.frames, IsEmpty());
  }

  Loop loop;
  Peer server{loop};
  std::string address = server.transport->listen();
};

TEST_F(WrongPeerTest, AWrongTokenIsNamedOnBothSides) {
  Peer client(loop, {"another token"});
  client.transport->send(client.transport->connect(address), text_bytes("never heard"));
  ASSERT_TRUE(run_until(loop, [&] { return !client.closed.empty(); }));
  EXPECT_THAT(client.closed, ElementsAre(HasSubstr("different token")));
  EXPECT_THAT(server.strangers, ElementsAre(HasSubstr("different token")));
  EXPECT_THAT(server.frames, IsEmpty());
  EXPECT_THAT(server.closed, IsEmpty());
}

TEST_F(WrongPeerTest, AWrongVersionIsNamedAndLearnsOurs) {
  const Socket socket = dial(address);
  write(socket, bytes_of(Hello{.version = 999}));
  const std::string reply = read_to_end(socket);
  EXPECT_THAT(server.strangers, ElementsAre(HasSubstr("protocol version 999")));
  ASSERT_EQ(reply.size(), sizeof(Hello));
  Hello hello;
  std::memcpy(&hello, reply.data(), sizeof hello);
  EXPECT_EQ(hello.version, kProtocolVersion);
}

TEST_F(WrongPeerTest, GarbageIsTurnedAwayWithoutWaitingForMore) {
  const Socket socket = dial(address);
  write(socket, text_bytes("GET"));
  read_to_end(socket);
  EXPECT_THAT(server.strangers, ElementsAre(HasSubstr("does not speak Shoal's protocol")));
}

TEST_F(WrongPeerTest, DiallingAnotherServiceSaysSo) {
  const Socket listener = listen_on();
  server.transport->connect(listener.address);
  Socket socket;
  ASSERT_TRUE(run_until(loop, [&] {
    if (!socket.descriptor) socket = accept_from(listener);
    return static_cast<bool>(socket.descriptor);
  }));
  write(socket, text_bytes("SSH-2.0\r\n"));
  read_to_end(socket);
  EXPECT_THAT(server.closed, ElementsAre(HasSubstr("does not speak Shoal's protocol")));
}

TEST_F(WrongPeerTest, SilenceEndsOnBothSides) {
  Peer impatient(loop, {.token = kToken, .handshake_time = std::chrono::milliseconds(20)});
  const Socket silent_listener = listen_on();
  impatient.transport->connect(silent_listener.address);
  read_to_end(dial(impatient.transport->listen()));
  ASSERT_TRUE(run_until(loop, [&] { return !impatient.closed.empty(); }));
  EXPECT_THAT(impatient.strangers, ElementsAre(HasSubstr("handshake took more than 0.02 s")));
  EXPECT_THAT(impatient.closed, ElementsAre(HasSubstr("handshake took more than 0.02 s")));
}

TEST_F(WrongPeerTest, IdleConnectionsDoNotKeepAMemberOut) {
  std::vector<Socket> idle(kMaxStrangers);
  for (Socket& socket : idle) socket = dial(address);
  Peer client(loop);
  client.transport->send(client.transport->connect(address), text_bytes("member"));
  ASSERT_TRUE(run_until(loop, [&] { return !server.frames.empty(); }));
  EXPECT_THAT(server.strangers, ElementsAre(HasSubstr("too many connections")));
  read_to_end(idle.front());
}

TEST_F(WrongPeerTest, MalformedFramesAreNamedOnBothSides) {
  expect_refusal(proved_socket(), {.kind = FrameKind{77}}, "unknown kind 77");
  expect_refusal(proved_socket(), {.header_size = ~0U}, "header of 4294967295 bytes is over");
  expect_refusal(proved_socket(), {.payload_size = kMaxPayloadBytes + 1}, "payload of 4194305");
  expect_refusal(proved_socket(), {FrameKind::kShared, 0, 64, 4096}, "does not share");
}

TEST_F(WrongPeerTest, AReferenceOutsideTheSharedFileIsRefused) {
  if (!can_share()) GTEST_SKIP() << "/dev/shm is too small";
  const Arena arena({"/dev/shm"});
  for (const std::uint64_t offset : {(1UL << 20) - 60, 1UL << 30, ~0UL - 3, 4097UL}) {
    expect_refusal(proved_socket(arena.shared_file()->offer()), {FrameKind::kShared, 0, 64, offset},
                   "shares no tensor");
  }
}

TEST_F(WrongPeerTest, AFarewellIsPassedOnAsPrintableText) {
  const Socket socket = proved_socket();
  write(socket, bytes_of(FramePrefix{FrameKind::kFarewell, 8}));
  write(socket, text_bytes("too\033long"));
  read_to_end(socket);
  EXPECT_THAT(server.closed, ElementsAre(HasSubstr("refused what was sent: too?long")));
}

}  // namespace
}  // namespace shoal::net
