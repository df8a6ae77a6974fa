// An IP address and a port, as system calls take them.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <string>

namespace shoal::net {

class SocketAddress {
 public:
  // Empty unless `host` is an IP address.
  static std::optional<SocketAddress> of_host(const std::string& host, std::uint16_t port = 0);
  // Takes "IP:PORT". Throws InputError.
  static SocketAddress parse(const std::string& text);
  // Empty if the socket has no such end.
  static std::optional<SocketAddress> own_end(int socket);

  // An IPv4 address that an IPv6 socket has wrapped is unwrapped, so that a host has one spelling.
  explicit SocketAddress(const sockaddr& address);

  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&v6_); }
  [[nodiscard]] socklen_t size() const { return family() == AF_INET ? sizeof v4_ : sizeof v6_; }
  [[nodiscard]] int family() const { return v4_.sin_family; }

  [[nodiscard]] std::string host() const;
  [[nodiscard]] std::uint16_t port() const { return ntohs(v4_.sin_port); }
  void set_port(std::uint16_t port) { v4_.sin_port = htons(port); }
  [[nodiscard]] std::string text() const;

  [[nodiscard]] bool is_loopback() const;
  [[nodiscard]] bool is_wildcard() const;
  [[nodiscard]] bool is_link_local() const;

 private:
  // Both begin with the family and the port.
  union {
    sockaddr_in v4_;
    sockaddr_in6 v6_{};
  };
};

}  // namespace shoal::net
