#include "net/socket_address.h"

#include <arpa/inet.h>

#include <array>
#include <cstring>

#include "base/error.h"
#include "net/address.h"

namespace shoal::net {

std::optional<SocketAddress> SocketAddress::of_host(const std::string& host, std::uint16_t port) {
  sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(port)};
  sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = htons(port)};
  if (::inet_pton(AF_INET, host.c_str(), &v4.sin_addr) == 1) {
    std::memcpy(&v6, &v4, sizeof v4);
  } else if (::inet_pton(AF_INET6, host.c_str(), &v6.sin6_addr) != 1) {
    return std::nullopt;
  }
  return SocketAddress(reinterpret_cast<const sockaddr&>(v6));
}

SocketAddress SocketAddress::parse(const std::string& text) {
  try {
    const Endpoint endpoint = parse_endpoint(text, 0);
    const std::optional<SocketAddress> address = of_host(endpoint.host, endpoint.port);
    if (address && endpoint.port != 0) return *address;
  } catch (const InputError&) {
    // Its message would suggest that a name will do.
  }
  throw InputError("\"{}\" is not an address such as 127.0.0.1:5000", text);
}

std::optional<SocketAddress> SocketAddress::own_end(int socket) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto& address = reinterpret_cast<sockaddr&>(storage);
  if (::getsockname(socket, &address, &size) != 0) return std::nullopt;
  return SocketAddress(address);
}

SocketAddress::SocketAddress(const sockaddr& address) {
  sa_family_t given = 0;
  std::memcpy(&given, &address, sizeof given);
  std::memcpy(&v6_, &address, given == AF_INET ? sizeof v4_ : sizeof v6_);
  if (given != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&v6_.sin6_addr)) return;
  sockaddr_in plain{.sin_family = AF_INET, .sin_port = v6_.sin6_port};
  std::memcpy(&plain.sin_addr, &v6_.sin6_addr.s6_addr[12], sizeof plain.sin_addr);
  v4_ = plain;
}

std::string SocketAddress::host() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  const void* number = &v6_.sin6_addr;
  if (family() == AF_INET) number = &v4_.sin_addr;
  ::inet_ntop(family(), number, text.data(), text.size());
  return text.data();
}

std::string SocketAddress::text() const { return to_text({host(), port()}); }

bool SocketAddress::is_loopback() const {
  if (family() == AF_INET) return ntohl(v4_.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
  return IN6_IS_ADDR_LOOPBACK(&v6_.sin6_addr);
}

bool SocketAddress::is_wildcard() const {
  if (family() == AF_INET) return v4_.sin_addr.s_addr == INADDR_ANY;
  return IN6_IS_ADDR_UNSPECIFIED(&v6_.sin6_addr);
}

bool SocketAddress::is_link_local() const {
  if (family() == AF_INET) return ntohl(v4_.sin_addr.s_addr) >> 16 == (169U << 8 | 254U);
  return IN6_IS_ADDR_LINKLOCAL(&v6_.sin6_addr);
}

}  // namespace shoal::net
