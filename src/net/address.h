// Hosts and ports: as people write them, and as the transport wants them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace shoal::net {

struct Endpoint {
  std::string host;  // a name or an IP address, without brackets; may be empty
  std::uint16_t port = 0;
  bool operator==(const Endpoint&) const = default;
};

// Takes "node7:7000", "10.0.0.7:7000", "[fd00::7]:7000", ":7000", and any host without its port.
// Throws InputError.
Endpoint parse_endpoint(std::string_view text, std::uint16_t default_port);
std::string to_text(const Endpoint& endpoint);

// Both ends are included. Zeros leave the choice to the system.
struct PortRange {
  std::uint16_t low = 0;
  std::uint16_t high = 0;
  bool operator==(const PortRange&) const = default;
};

// Takes "7000-7100", or one port. Throws InputError.
PortRange parse_ports(std::string_view text);

// The endpoint's addresses as "IP:PORT", IPv4 first; never none. An empty host is loopback. Blocks
// while a name server is asked. Throws Error.
std::vector<std::string> resolve(const Endpoint& endpoint);

bool is_loopback(std::string_view numeric_host);

// The IP address that a connection to "IP:PORT" would come from. Nothing is sent. Throws Error if
// there is no route.
std::string local_host_towards(const std::string& numeric_address);

// The IP address at which other hosts most likely reach this one, or loopback if it has no other.
// It comes from the routes and interfaces, since a host's own name often resolves to loopback.
std::string own_host();

std::string host_name();

}  // namespace shoal::net
