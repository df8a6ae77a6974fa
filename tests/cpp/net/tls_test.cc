// What someone between two ends can see and do. The transport's own suite runs over TLS too.
#include "net/tls.h"

#include <sys/socket.h>

#include <array>

#include "base/descriptor.h"
#include "net/fixture.h"
#include "net/socket.h"

namespace shoal::net {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

constexpr std::string_view kSecret = "a gradient that nobody may read";

// One connection through a relay, which records what the dialler sends and may change a byte of it.
class RelayTest : public testing::Test {
 protected:
  void start(const TransportOptions& options, const TransportOptions& servers) {
    client.emplace(loop, options);
    server.emplace(loop, servers);
    far = dial(server->transport->listen());
    link = client->transport->connect(listener.address);
    client->transport->send(link, text_bytes(kSecret), text_bytes(kSecret));
  }

  bool relay_until(const std::function<bool()>& done) {
    return run_until(loop, [&] {
      if (!near.descriptor) near = accept_from(listener);
      if (near.descriptor) {
        pass(near, far, seen, changed);
        pass(far, near, answers, SIZE_MAX);
      }
      return done();
    });
  }

  static void pass(const Socket& from, const Socket& to, std::string& all, std::size_t change) {
    std::array<char, 4096> part{};
    const ssize_t count = ::recv(from.descriptor.get(), part.data(), part.size(), 0);
    if (count <= 0) return;
    if (change >= all.size() && change < all.size() + count) part[change - all.size()] ^= 1;
    all.append(part.data(), count);
    ::send(to.descriptor.get(), part.data(), count, MSG_NOSIGNAL);
  }

  const TransportOptions usual{kToken};
  const TransportOptions plain{.token = kToken, .plaintext = true};
  Loop loop;
  std::optional<Peer> client;
  std::optional<Peer> server;
  Socket listener = listen_on();
  Socket near;
  Socket far;
  LinkId link{};
  std::string seen;
  std::string answers;
  std::size_t changed = SIZE_MAX;
};

// Both ends see loopback here, as they do through an SSH tunnel.
TEST_F(RelayTest, SeesNeitherFramesNorTheToken) {
  start(usual, usual);
  ASSERT_TRUE(relay_until([&] { return !server->frames.empty(); }));
  EXPECT_EQ(server->frames[0].header, kSecret);
  EXPECT_THAT(seen, Not(HasSubstr(kSecret)));
  EXPECT_THAT(seen + answers, Not(HasSubstr(kToken)));
}

TEST_F(RelayTest, SeesFramesIfBothEndsAskForPlainText) {
  start(plain, plain);
  ASSERT_TRUE(relay_until([&] { return !server->frames.empty(); }));
  EXPECT_THAT(seen, HasSubstr(kSecret));
}

TEST_F(RelayTest, CannotAskForPlainTextInTheDiallersName) {
  changed = sizeof(Hello) + offsetof(Terms, plaintext);
  start(usual, plain);
  ASSERT_TRUE(relay_until([&] { return !client->refused.empty(); }));
  EXPECT_THAT(server->strangers, ElementsAre(HasSubstr("different token")));
  EXPECT_THAT(seen, Not(HasSubstr(kSecret)));
}

TEST_F(RelayTest, AChangedByteEndsTheLinkAndPassesForNobodysDeath) {
  start(usual, usual);
  ASSERT_TRUE(relay_until([&] { return !server->frames.empty(); }));
  changed = seen.size() + 20;
  client->transport->send(link, text_bytes(kSecret));
  ASSERT_TRUE(relay_until([&] { return !client->unreachable.empty(); }));
  EXPECT_THAT(server->unreachable, ElementsAre(HasSubstr("TLS failed: decryption failed")));
  EXPECT_THAT(client->unreachable, ElementsAre(HasSubstr("bad record mac")));
  EXPECT_EQ(server->frames.size(), 1U);
}

class TlsStreamTest : public testing::Test {
 protected:
  bool shake(const Digest& listeners_key) {
    std::array<int, 2> pair{};
    ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair.data());
    sockets = {Descriptor(pair[0]), Descriptor(pair[1])};
    dialler.emplace(context, Role::kDialler, Digest{1}, pair[0]);
    listener.emplace(context, Role::kListener, listeners_key, pair[1]);
    int done = 0;
    for (TlsStream* end : {&*dialler, &*listener, &*dialler, &*listener}) {
      done += end->shake() > 0 ? 1 : 0;
      end->flush();
    }
    return done == 2;
  }

  TlsContext context;
  std::array<Descriptor, 2> sockets;
  std::optional<TlsStream> dialler;
  std::optional<TlsStream> listener;
};

TEST_F(TlsStreamTest, AnotherKeyFailsAtBothEnds) {
  EXPECT_FALSE(shake({2}));
  EXPECT_THAT(listener->failure(), HasSubstr("binder"));
  EXPECT_THAT(dialler->failure(), Not(IsEmpty()));
}

TEST_F(TlsStreamTest, TheStreamGoesOnThroughChangesOfKey) {
  ASSERT_TRUE(shake({1}));
  for (std::size_t i = 0; i < 5 * TlsStream::kRecordsForKey / 2; ++i) {
    std::size_t arrived = 0;
    ASSERT_TRUE(dialler->seal(std::as_bytes(std::span(&i, 1))));
    ASSERT_EQ(dialler->flush(), 0);
    ASSERT_EQ(listener->read(std::as_writable_bytes(std::span(&arrived, 1)), {}), 8);
    ASSERT_EQ(arrived, i);
  }
}

}  // namespace
}  // namespace shoal::net
