// A client of etcd v3, through its JSON gateway. Every call blocks, for at most the timeout on each
// endpoint. One thread at a time.
//
// A call that fails throws EtcdUnavailable if trying again may help, and InputError if it will not:
// a wrong password or certificate, say. No message holds a secret.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/time.h"

namespace shoal::etcd {

struct EtcdOptions {
  std::vector<std::string> endpoints;  // "HOST:PORT"
  bool tls = false;
  std::string ca_file;  // empty for the system's authorities
  std::string cert_file;
  std::string key_file;
  std::string user;  // empty for none
  std::string password;
  Duration timeout = std::chrono::seconds(1);
};

// Takes "etcd://HOST:PORT,HOST:PORT", or "etcds://..." for TLS. Throws InputError.
EtcdOptions parse_store_url(std::string_view url);

class EtcdUnavailable : public Error {
 public:
  using Error::Error;
};

struct Value {
  std::string bytes;
  std::int64_t revision = 0;  // of the key's last change
};

struct Expect {
  std::string key;
  std::int64_t revision = 0;  // 0 if the key must be absent
};

struct Put {
  std::string key;
  std::string bytes;
  std::int64_t lease = 0;  // the key goes when this does; 0 for never
};

class Etcd {
 public:
  // Connects to nothing yet. Throws InputError if the options cannot work.
  explicit Etcd(EtcdOptions options);
  ~Etcd();

  // Sees every swap that had succeeded when it began.
  std::optional<Value> get(const std::string& key);

  // Returns a new lease. etcd lengthens one that is shorter than its elections.
  std::int64_t grant(std::int64_t seconds);
  // False once the lease has expired.
  bool keep_alive(std::int64_t lease);
  // Does nothing if the lease has expired.
  void revoke(std::int64_t lease);

  // Makes all the puts, and returns their revision, if every key is as expected. Empty if one is
  // not, or if a put's lease has expired. After EtcdUnavailable the swap may or may not have
  // happened, and may still: once it may have been sent, it is never sent again.
  std::optional<std::int64_t> swap(const std::vector<Expect>& expected,
                                   const std::vector<Put>& puts);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace shoal::etcd
