#include "net/address.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <climits>
#include <fstream>
#include <memory>
#include <optional>
#include <sstream>
#include <tuple>

#include "base/descriptor.h"
#include "base/error.h"
#include "net/socket_address.h"

namespace shoal::net {
namespace {

constexpr const char* kLoopback = "127.0.0.1";

std::uint16_t parse_port(std::string_view digits, std::string_view whole) {
  std::uint16_t port = 0;
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, port);
  if (error != std::errc{} || stop != end) {
    throw InputError("in \"{}\", the port \"{}\" is not a number up to 65535", whole, digits);
  }
  return port;
}

bool is_name_letter(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
         (letter >= '0' && letter <= '9') || letter == '-' || letter == '.' || letter == '_';
}

void check_host(const std::string& host, std::string_view whole) {
  if (!std::ranges::all_of(host, is_name_letter)) {
    throw InputError("in \"{}\", \"{}\" is not a host's name or IP address", whole, host);
  }
  // The resolver would take "7000" and "10.1" for IPv4 addresses, which nobody means by them.
  if (host.empty() || host.find_first_not_of("0123456789.") != std::string::npos) return;
  if (host.find('.') == std::string::npos) {
    throw InputError("\"{}\" names no host; write a port as HOST:{} or :{}", whole, host, host);
  }
  if (!SocketAddress::of_host(host)) throw InputError("\"{}\" is not an IPv4 address", host);
}

Endpoint parse_bracketed(std::string_view text, std::uint16_t default_port) {
  const std::size_t end = text.find(']');
  if (end == std::string_view::npos) throw InputError("\"{}\" has no closing bracket", text);
  const std::string host(text.substr(1, end - 1));
  if (host.find(':') == std::string::npos || !SocketAddress::of_host(host)) {
    throw InputError("in \"{}\", \"{}\" is not an IPv6 address", text, host);
  }
  const std::string_view rest = text.substr(end + 1);
  if (rest.empty()) return {host, default_port};
  if (rest[0] != ':') throw InputError("in \"{}\", only :PORT may follow the bracket", text);
  return {host, parse_port(rest.substr(1), text)};
}

// Empty if there is no default route.
std::string default_interface() {
  std::ifstream routes("/proc/net/route");
  std::string best;
  long best_metric = LONG_MAX;
  for (std::string line; std::getline(routes, line);) {
    std::string name, destination, unused, mask;
    long metric = 0;
    std::istringstream(line) >> name >> destination >> unused >> unused >> unused >> unused >>
        metric >> mask;
    if (destination == "00000000" && mask == "00000000" && metric < best_metric) {
      best = name;
      best_metric = metric;
    }
  }
  return best;
}

// A bridge for containers or virtual machines has the same address on every host.
bool is_private_bridge(std::string_view name) {
  return std::ranges::any_of(std::array{"docker", "br-", "virbr", "cni", "podman", "lxcbr"},
                             [&](const char* prefix) { return name.starts_with(prefix); });
}

}  // namespace

Endpoint parse_endpoint(std::string_view text, std::uint16_t default_port) {
  if (text.empty()) throw InputError("an address is empty; write HOST:PORT");
  if (text.find('\0') != std::string_view::npos) throw InputError("an address holds a zero byte");
  if (text.find("://") != std::string_view::npos) {
    throw InputError("\"{}\" is a URL; write only HOST:PORT", text);
  }
  if (text[0] == '[') return parse_bracketed(text, default_port);
  const std::size_t colon = text.find(':');
  if (colon != text.rfind(':')) {
    if (SocketAddress::of_host(std::string(text))) return {std::string(text), default_port};
    throw InputError("\"{}\" has several colons; write IPv6 as [ADDRESS]:PORT", text);
  }
  Endpoint endpoint{std::string(text.substr(0, colon)), default_port};
  check_host(endpoint.host, text);
  if (colon != std::string_view::npos) endpoint.port = parse_port(text.substr(colon + 1), text);
  return endpoint;
}

std::string to_text(const Endpoint& endpoint) {
  if (endpoint.host.find(':') != std::string::npos) {
    return fmt::format("[{}]:{}", endpoint.host, endpoint.port);
  }
  return fmt::format("{}:{}", endpoint.host, endpoint.port);
}

PortRange parse_ports(std::string_view text) {
  const std::size_t dash = text.find('-');
  const std::uint16_t low = parse_port(text.substr(0, dash), text);
  const std::uint16_t high =
      dash == std::string_view::npos ? low : parse_port(text.substr(dash + 1), text);
  if (low > high) throw InputError("in \"{}\", the lower port must come first", text);
  if (low == 0 && high != 0) throw InputError("in \"{}\", ports begin at 1", text);
  return {low, high};
}

std::vector<std::string> resolve(const Endpoint& endpoint) {
  const std::string host = endpoint.host.empty() ? kLoopback : endpoint.host;
  if (const auto address = SocketAddress::of_host(host, endpoint.port)) return {address->text()};

  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = ::getaddrinfo(host.c_str(), nullptr, &hints, &first); error != 0) {
    throw Error("cannot find the host \"{}\": {}", host,
                error == EAI_SYSTEM ? system_reason() : ::gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, ::freeaddrinfo);
  std::vector<std::string> texts;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    std::string text = to_text({SocketAddress(*entry->ai_addr).host(), endpoint.port});
    if (std::ranges::find(texts, text) == texts.end()) texts.push_back(std::move(text));
  }
  std::stable_partition(texts.begin(), texts.end(),
                        [](const std::string& text) { return text[0] != '['; });
  return texts;
}

bool is_loopback(std::string_view numeric_host) {
  const auto address = SocketAddress::of_host(std::string(numeric_host));
  return address && address->is_loopback();
}

std::string local_host_towards(const std::string& numeric_address) {
  const SocketAddress peer = SocketAddress::parse(numeric_address);
  // Connecting a datagram socket only looks up the route.
  const Descriptor socket(::socket(peer.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (socket && ::connect(socket.get(), peer.get(), peer.size()) == 0) {
    if (const auto own = SocketAddress::own_end(socket.get())) return own->host();
  }
  throw Error("cannot reach {}: {}", numeric_address, system_reason());
}

std::string own_host() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return kLoopback;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, ::freeifaddrs);
  const std::string routed = default_interface();
  std::string best = kLoopback;
  std::optional<std::tuple<bool, bool, bool, bool>> best_rank;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || (entry->ifa_flags & IFF_UP) == 0) continue;
    if ((entry->ifa_flags & IFF_LOOPBACK) != 0) continue;
    const int family = entry->ifa_addr->sa_family;
    if (family != AF_INET && family != AF_INET6) continue;
    const SocketAddress address(*entry->ifa_addr);
    if (address.is_loopback() || address.is_link_local()) continue;
    const std::tuple rank{entry->ifa_name == routed, !is_private_bridge(entry->ifa_name),
                          (entry->ifa_flags & IFF_RUNNING) != 0, family == AF_INET};
    if (!best_rank || rank > *best_rank) {
      best = address.host();
      best_rank = rank;
    }
  }
  return best;
}

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  if (::gethostname(name.data(), name.size() - 1) != 0 || name[0] == '\0') return "localhost";
  return name.data();
}

}  // namespace shoal::net
