#include "etcd/etcd.h"
#include "net/address.h"

namespace shoal::etcd {

EtcdOptions parse_store_url(std::string_view url) {
  constexpr std::uint16_t kUsualPort = 2379;
  // First, and without the text, since later messages quote it.
  if (url.find_first_of("@?#") != std::string_view::npos) {
    throw InputError(
        "the store's address may hold only hosts and ports; a password there would show in every "
        "list of processes");
  }
  EtcdOptions options;
  options.tls = url.starts_with("etcds://");
  if (!options.tls && !url.starts_with("etcd://")) {
    throw InputError("\"{}\" is not a store; write etcd://HOST:PORT, or etcds://HOST:PORT for TLS",
                     url);
  }
  std::string_view rest = url.substr(url.find("://") + 3);
  if (rest.ends_with('/')) rest.remove_suffix(1);
  for (bool more = true; more;) {
    const std::string_view item = rest.substr(0, rest.find(','));
    more = item.size() < rest.size();
    rest.remove_prefix(item.size() + (more ? 1 : 0));
    if (item.empty() || item[0] == ':') throw InputError("in \"{}\", a host is missing", url);
    const net::Endpoint endpoint = net::parse_endpoint(item, kUsualPort);
    if (endpoint.port == 0) throw InputError("in \"{}\", ports begin at 1", url);
    options.endpoints.push_back(net::to_text(endpoint));
  }
  return options;
}

}  // namespace shoal::etcd
