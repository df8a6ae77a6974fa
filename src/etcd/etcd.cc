// The gateway's JSON has bytes as base64 and 64-bit numbers as strings, and leaves out whatever is
// zero, empty or false.
#include "etcd/etcd.h"

#include <openssl/evp.h>

#include <charconv>
#include <utility>

#include "etcd/gateway.h"

namespace shoal::etcd {
namespace {

[[noreturn]] void malformed(const char* field) {
  throw EtcdUnavailable("etcd's answer has a malformed \"{}\"", field);
}

std::string to_base64(const std::string& bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                  reinterpret_cast<const unsigned char*>(bytes.data()),
                  static_cast<int>(bytes.size()));
  return text;
}

std::string text_in(const Json& object, const char* field) {
  const auto found = object.find(field);
  if (found == object.end()) return "";
  if (!found->is_string()) malformed(field);
  return found->get<std::string>();
}

std::string bytes_in(const Json& object, const char* field) {
  const std::string text = text_in(object, field);
  std::string bytes(text.size(), '\0');
  const int size = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                                   reinterpret_cast<const unsigned char*>(text.data()),
                                   static_cast<int>(text.size()));
  // OpenSSL decodes the padding too.
  const int padding = text.ends_with("==") ? 2 : text.ends_with('=') ? 1 : 0;
  if (size < padding) malformed(field);
  bytes.resize(size - padding);
  return bytes;
}

std::int64_t number_in(const Json& object, const char* field) {
  const std::string text = text_in(object, field);
  std::int64_t number = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, number).ptr != end) malformed(field);
  return number;
}

std::string about_lease(std::int64_t lease) { return Json{{"ID", std::to_string(lease)}}.dump(); }

}  // namespace

class Etcd::Impl : public Gateway {
  using Gateway::Gateway;
};

Etcd::Etcd(EtcdOptions options) : impl_(std::make_unique<Impl>(std::move(options))) {}
Etcd::~Etcd() = default;

std::optional<Value> Etcd::get(const std::string& key) {
  const auto answer = impl_->call({"kv/range", Json{{"key", to_base64(key)}}.dump()});
  if (!answer || !answer->contains("kvs")) return std::nullopt;
  const Json& entries = answer->at("kvs");
  if (!entries.is_array()) malformed("kvs");
  if (entries.empty()) return std::nullopt;
  return Value{bytes_in(entries[0], "value"), number_in(entries[0], "mod_revision")};
}

std::int64_t Etcd::grant(std::int64_t seconds) {
  // If this is repeated, the spare lease only expires.
  const auto answer = impl_->call({"lease/grant", Json{{"TTL", std::to_string(seconds)}}.dump()});
  const std::int64_t lease = answer ? number_in(*answer, "ID") : 0;
  if (lease == 0) malformed("ID");
  return lease;
}

bool Etcd::keep_alive(std::int64_t lease) {
  const auto answer = impl_->call({"lease/keepalive", about_lease(lease)});
  return answer && number_in(*answer, "TTL") > 0;
}

void Etcd::revoke(std::int64_t lease) { impl_->call({"lease/revoke", about_lease(lease)}); }

std::optional<std::int64_t> Etcd::swap(const std::vector<Expect>& expected,
                                       const std::vector<Put>& puts) {
  Json transaction{{"compare", Json::array()}, {"success", Json::array()}};
  for (const Expect& each : expected) {
    transaction["compare"].push_back({{"key", to_base64(each.key)},
                                      {"target", "MOD"},
                                      {"result", "EQUAL"},
                                      {"mod_revision", std::to_string(each.revision)}});
  }
  for (const Put& each : puts) {
    const Json put{{"key", to_base64(each.key)},
                   {"value", to_base64(each.bytes)},
                   {"lease", std::to_string(each.lease)}};
    transaction["success"].push_back({{"request_put", put}});
  }
  const auto answer = impl_->call({"kv/txn", transaction.dump(), false});
  if (!answer || answer->value("succeeded", Json()) != true) return std::nullopt;
  return number_in(answer->at("header"), "revision");
}

}  // namespace shoal::etcd
