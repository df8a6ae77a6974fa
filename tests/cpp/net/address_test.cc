#include "net/address.h"

#include "base/error.h"
#include "net/fixture.h"
#include "net/socket.h"

namespace shoal::net {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;
using testing::ThrowsMessage;

TEST(Endpoint, IsReadAsPeopleWriteIt) {
  const std::vector<std::pair<std::string, Endpoint>> cases{
      {"node-7.lab:7000", {"node-7.lab", 7000}},
      {"node7", {"node7", 9}},
      {"10.0.0.7:65535", {"10.0.0.7", 65535}},
      {":7000", {"", 7000}},
      {"[fd00::7]:7000", {"fd00::7", 7000}},
      {"[::1]", {"::1", 9}},
      {"fd00::7", {"fd00::7", 9}}};
  for (const auto& [text, endpoint] : cases) {
    EXPECT_EQ(parse_endpoint(text, 9), endpoint) << text;
    EXPECT_EQ(parse_endpoint(to_text(endpoint), 1), endpoint) << text;
  }
}

TEST(Endpoint, AMistakeIsNamed) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "is empty"},
      {"node:", "not a number"},
      {"node:65536", "up to 65535"},
      {"node:-1", "not a number"},
      {"7000", "HOST:7000 or :7000"},
      {"10.0.0.256:1", "not an IPv4 address"},
      {"tcp://node:1", "is a URL"},
      {"[::1", "no closing bracket"},
      {"[node]:1", "not an IPv6 address"},
      {"[::1]7000", "only :PORT"},
      {"a:b:c", "several colons"},
      {"two words:1", "not a host's name"}};
  for (const auto& entry : cases) {
    EXPECT_THAT([&] { parse_endpoint(entry.first, 9); },
                ThrowsMessage<InputError>(HasSubstr(entry.second)));
  }
}

TEST(Ports, AreARangeOrOne) {
  EXPECT_EQ(parse_ports("7000-7100"), (PortRange{7000, 7100}));
  EXPECT_EQ(parse_ports("7000"), (PortRange{7000, 7000}));
  for (const char* text : {"", "7100-7000", "0-10", "1-70000", "1-2-3", "-5", "a-b"}) {
    EXPECT_THROW(parse_ports(text), InputError) << text;
  }
}

TEST(Addresses, OfThisHostNeedNoNameServer) {
  EXPECT_THAT(resolve({"localhost", 5}), Contains("127.0.0.1:5"));
  EXPECT_THAT(resolve({"", 5}), ElementsAre("127.0.0.1:5"));
  EXPECT_THAT(resolve({"0:0::1", 5}), ElementsAre("[::1]:5"));
  EXPECT_EQ(local_host_towards("127.0.0.1:5"), "127.0.0.1");
  EXPECT_EQ(local_host_towards(to_text({own_host(), 5})), own_host());
  EXPECT_FALSE(host_name().empty());
}

TEST(Addresses, LoopbackIsKnownInEverySpelling) {
  for (const char* host : {"127.0.0.1", "127.0.1.1", "::1", "::ffff:127.0.0.1"}) {
    EXPECT_TRUE(is_loopback(host)) << host;
  }
  for (const char* host : {"", "0.0.0.0", "128.0.0.1", "::", "localhost"}) {
    EXPECT_FALSE(is_loopback(host)) << host;
  }
}

TEST(Listening, TakesTheNextFreePortOrSaysThatThereIsNone) {
  // An address of its own, so that no other test's ports are in the way.
  const std::string host = "127.83.72.1";
  const Socket first = listen_on({host});
  const std::uint16_t low = parse_endpoint(first.address, 0).port;
  const PortRange ports{low, static_cast<std::uint16_t>(low + 1)};
  const Socket second = listen_on({host, ports});
  EXPECT_EQ(second.address, to_text({host, ports.high}));
  EXPECT_THAT([&] { listen_on({host, ports}); }, ThrowsMessage<Error>(HasSubstr("every port")));
  EXPECT_THAT(
      [&] {
        listen_on({host, {low, low}});
      },
      ThrowsMessage<Error>(HasSubstr(first.address + ": Address already in use")));
  EXPECT_THROW(listen_on({"localhost"}), InputError);
}

TEST(Listening, WorksOverIpv6) {
  Loop loop;
  Peer server(loop);
  Peer client(loop);
  std::string address;
  try {
    address = server.transport->listen({"::1"});
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  EXPECT_THAT(address, StartsWith("[::1]:"));
  client.transport->send(client.transport->connect(address), text_bytes("six"));
  EXPECT_TRUE(run_until(loop, [&] { return !server.frames.empty(); }));
}

}  // namespace
}  // namespace shoal::net
