// What needs no server. tests/cluster/test_etcd_client.py has the rest.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "etcd/etcd.h"

namespace shoal::etcd {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

TEST(StoreUrl, ListsEndpoints) {
  const EtcdOptions options = parse_store_url("etcds://one,10.0.0.2:99,[fd00::3]/");
  EXPECT_TRUE(options.tls);
  EXPECT_THAT(options.endpoints, ElementsAre("one:2379", "10.0.0.2:99", "[fd00::3]:2379"));
  EXPECT_FALSE(parse_store_url("etcd://one").tls);
}

TEST(StoreUrl, RefusesWhatIsNotOne) {
  for (const char* url : {"", "one:2379", "http://one", "etcd://", "etcd://one,", "etcd://:2379",
                          "etcd://one:0", "etcd://one/prefix", "etcd://one,etcd://two"}) {
    EXPECT_THROW(parse_store_url(url), InputError) << url;
  }
}

TEST(StoreUrl, RefusesAPasswordWithoutRepeatingIt) {
  for (const char* url :
       {"etcd://me:hush@one", "redis://me:hush@one", "etcd://one?password=hush"}) {
    EXPECT_THAT([&] { parse_store_url(url); },
                ThrowsMessage<InputError>(AllOf(HasSubstr("password"), Not(HasSubstr("hush")))));
  }
}

TEST(EtcdOptions, ThatCannotWorkAreNamed) {
  const auto refused = [](const EtcdOptions& options, const char* words) {
    EXPECT_THAT([&] { const Etcd etcd(options); }, ThrowsMessage<InputError>(HasSubstr(words)));
  };
  refused({}, "no endpoint");
  refused({.endpoints = {"one:1"}, .ca_file = "ca.pem"}, "write etcds://");
  refused({.endpoints = {"one:1"}, .tls = true, .ca_file = "absent.pem"}, "No such file");
  refused({.endpoints = {"one:1"}, .tls = true, .key_file = "a.key"}, "without its certificate");
  refused({.endpoints = {"one:1"}, .user = "me"}, "both a user and a password");
}

}  // namespace
}  // namespace shoal::etcd
