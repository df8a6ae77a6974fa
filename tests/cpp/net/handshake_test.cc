// What a transport makes of peers that are wrong: before the proof, and after it.
#include "net/handshake.h"

#include <sys/socket.h>

#include <cstring>

#include "base/error.h"
#include "net/fixture.h"
#include "net/frame.h"
#include "net/socket.h"
#include "net/strangers.h"

namespace shoal::net {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

const TransportOptions kOptions{kToken};

// A byte at a time, as the worst of networks would.
void feed(Handshake& handshake, Bytes bytes) {
  for (const std::byte byte : bytes) {
    handshake.space()[0] = byte;
    handshake.received(1);
  }
}

TEST(Handshake, AProofFromAnotherConnectionIsRefused) {
  Handshake dialler(Role::kDialler, kOptions, "", {});
  Handshake listener(Role::kListener, kOptions, "", {});
  feed(dialler, listener.take_output());
  const std::vector<std::byte> hello_and_proof = dialler.take_output();
  feed(listener, hello_and_proof);
  EXPECT_TRUE(listener.proved());

  Handshake second(Role::kListener, kOptions, "", {});
  EXPECT_THAT([&] { feed(second, hello_and_proof); }, ThrowsMessage<Error>(HasSubstr("token")));
}

TEST(Handshake, AnEchoProvesNothing) {
  Handshake dialler(Role::kDialler, kOptions, "", {});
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

  Socket accept(const Socket& listener) {
    Socket socket;
    EXPECT_TRUE(run_until(loop, [&] {
      if (!socket.descriptor) socket = accept_from(listener);
      return static_cast<bool>(socket.descriptor);
    }));
    return socket;
  }

  // A socket on which the test has shaken hands, and may now write anything.
  Socket proved_socket(std::optional<Offer> offer = {}) {
    Socket socket = dial(address);
    Handshake handshake(Role::kDialler, kOptions, socket.local_route, offer);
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

TEST_F(WrongPeerTest, EachMismatchIsNamedOnBothSides) {
  const auto expect = [&](const TransportOptions& dialler, const TransportOptions& listener,
                          const char* dialler_hears, const char* listener_hears) {
    Peer one(loop, dialler);
    Peer other(loop, listener);
    one.transport->send(one.transport->connect(other.transport->listen()), text_bytes("unheard"));
    ASSERT_TRUE(run_until(loop, [&] { return !one.refused.empty() && !other.strangers.empty(); }));
    EXPECT_THAT(one.refused, ElementsAre(HasSubstr(dialler_hears)));
    EXPECT_THAT(other.strangers, ElementsAre(HasSubstr(listener_hears)));
    EXPECT_THAT(other.frames, IsEmpty());
    EXPECT_THAT(other.closed, IsEmpty());
  };
  const TransportOptions remote{.token = kToken, .always_remote = true};
  const TransportOptions plain{.token = kToken, .plaintext = true, .always_remote = true};
  expect({"another token"}, kOptions, "different token", "different token");
  expect({"another token"}, remote, "different token", "different token");
  expect({.token = kToken, .job = "red\033"}, kOptions,
         "to a job with no name, and this process to the job \"red?\"",
         "to the job \"red?\", and this process to a job with no name");
  expect({.token = kToken, .job = std::string(99, 'a') + "1"},
         {.token = kToken, .job = std::string(99, 'a') + "2"}, "belongs to", "belongs to");
  expect(plain, remote, "this process asks for plain text", "the peer asks for plain text");
  expect(kOptions, plain, "the peer asks for plain text", "this process asks for plain text");
  expect({.always_remote = true}, {.always_remote = true}, "no token", "no token");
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

TEST_F(WrongPeerTest, DiallingAnotherServiceOrVersionSaysSo) {
  const Socket listener = listen_on();
  const Hello older{.version = 1};
  for (const Bytes greeting : {text_bytes("SSH-2.0\r\n"), bytes_of(older)}) {
    server.transport->connect(listener.address);
    const Socket socket = accept(listener);
    write(socket, greeting);
    read_to_end(socket);
  }
  EXPECT_THAT(server.refused, ElementsAre(HasSubstr("does not speak Shoal's protocol"),
                                          HasSubstr("speaks protocol version 1 and")));
}

TEST_F(WrongPeerTest, AListenerThatAlwaysHangsUpIsNotTakenForDead) {
  const Socket listener = listen_on();
  server.transport->connect(listener.address);
  ASSERT_TRUE(run_until(loop, [&] {
    accept_from(listener);
    return !server.unreachable.empty();
  }));
  EXPECT_THAT(server.unreachable, ElementsAre(HasSubstr("hangs up during the handshake")));
}

TEST_F(WrongPeerTest, SilenceEndsOnBothSides) {
  Peer impatient(loop, {.token = kToken, .handshake_time = std::chrono::milliseconds(20)});
  const Socket silent_listener = listen_on();
  impatient.transport->connect(silent_listener.address);
  read_to_end(dial(impatient.transport->listen()));
  ASSERT_TRUE(run_until(loop, [&] { return !impatient.unreachable.empty(); }));
  EXPECT_THAT(impatient.strangers, ElementsAre(HasSubstr("handshake took more than 0.02 s")));
  EXPECT_THAT(impatient.unreachable, ElementsAre(HasSubstr("handshake took more than 0.02 s")));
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

TEST_F(WrongPeerTest, AMemberThatAFloodPushesOutDialsAgain) {
  // Its own loop stands still meanwhile, so it is the oldest of the strangers.
  Loop slow;
  Peer client(slow);
  client.transport->send(client.transport->connect(address), text_bytes("member"));
  std::vector<Socket> flood(2 * kMaxStrangers);
  for (Socket& socket : flood) socket = dial(address);
  read_to_end(flood[kMaxStrangers - 1]);
  ASSERT_TRUE(run_until(loop, [&] {
    slow.post([&] { slow.stop(); });
    slow.run();
    return !server.frames.empty();
  }));
  EXPECT_THAT(client.closed, IsEmpty());
  EXPECT_LE(server.strangers.size(), StrangerReports::kBurst + 2U);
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
