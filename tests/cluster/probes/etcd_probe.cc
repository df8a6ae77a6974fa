// The etcd client, driven by lines of JSON: the options first, and then a call on each line.
#include <iostream>
#include <nlohmann/json.hpp>

#include "etcd/etcd.h"

namespace {

using namespace shoal::etcd;
using Json = nlohmann::json;

EtcdOptions options_of(const Json& json) {
  EtcdOptions options = parse_store_url(json.at("url").get<std::string>());
  options.ca_file = json.value("ca_file", "");
  options.cert_file = json.value("cert_file", "");
  options.key_file = json.value("key_file", "");
  options.user = json.value("user", "");
  options.password = json.value("password", "");
  options.timeout = shoal::from_seconds(json.at("timeout"));
  return options;
}

Json perform(Etcd& etcd, const Json& call) {
  const Json& name = call.at(0);
  if (name == "get") {
    const std::optional<Value> value = etcd.get(call.at(1));
    return value ? Json::array({value->bytes, value->revision}) : Json();
  }
  if (name == "grant") return etcd.grant(call.at(1));
  if (name == "keep_alive") return etcd.keep_alive(call.at(1));
  if (name == "revoke") {
    etcd.revoke(call.at(1));
    return {};
  }
  std::vector<Expect> expected;
  for (const auto& each : call.at(1).items()) expected.push_back({each.key(), each.value()});
  std::vector<Put> puts;
  for (const auto& each : call.at(2).items())
    puts.push_back({each.key(), each.value(), call.at(3)});
  const std::optional<std::int64_t> revision = etcd.swap(expected, puts);
  return revision ? Json(*revision) : Json();
}

}  // namespace

int main() {
  std::string line;
  std::getline(std::cin, line);
  Etcd etcd(options_of(Json::parse(line)));
  while (std::getline(std::cin, line)) {
    Json answer;
    try {
      answer["result"] = perform(etcd, Json::parse(line));
    } catch (const EtcdUnavailable& error) {
      answer["unavailable"] = error.what();
    } catch (const shoal::InputError& error) {
      answer["refused"] = error.what();
    }
    std::cout << answer << '\n' << std::flush;
  }
}
