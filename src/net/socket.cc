#include "net/socket.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <cstdint>
#include <string_view>
#include <utility>

#include "base/error.h"

namespace shoal::net {
namespace {

constexpr int kSilentSeconds = 8;
constexpr int kIdleSeconds = 2;
constexpr int kFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

// Each option only improves a link, so one that the system lacks is no error.
void set_option(const GuardedDescriptor& socket, int level, int name, int value) {
  ::setsockopt(socket.get(), level, name, &value, sizeof value);
}

GuardedDescriptor open_socket() {
  GuardedDescriptor socket([] { return ::socket(AF_INET, SOCK_STREAM | kFlags, 0); });
  if (!socket) throw Error("cannot open a socket: {}", describe_errno(errno));
  // Accepted sockets inherit all of this from their listener.
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  // Keep-alive watches an idle link, and is_unreachable a busy one. TCP_USER_TIMEOUT would do
  // both, but it also ends a link whose peer is alive and has not read for a while.
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, kIdleSeconds);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, kSilentSeconds - kIdleSeconds);
  return socket;
}

// Nothing is congested within a host. BBR, the default of many clouds, would pace it regardless.
void tune_for_loopback(const GuardedDescriptor& socket) {
  constexpr std::string_view kUnpaced = "reno";
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_CONGESTION, kUnpaced.data(), kUnpaced.size());
}

sockaddr* generic(sockaddr_in& address) { return reinterpret_cast<sockaddr*>(&address); }

std::string to_text(const sockaddr_in& address) {
  std::array<char, INET_ADDRSTRLEN> host{};
  ::inet_ntop(AF_INET, &address.sin_addr, host.data(), host.size());
  return fmt::format("{}:{}", host.data(), ntohs(address.sin_port));
}

sockaddr_in parse(const std::string& text) {
  sockaddr_in address{.sin_family = AF_INET};
  const std::size_t colon = text.rfind(':');
  if (colon != std::string::npos &&
      ::inet_pton(AF_INET, text.substr(0, colon).c_str(), &address.sin_addr) == 1) {
    std::uint16_t port = 0;
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data() + colon + 1, end, port).ptr == end && port != 0) {
      address.sin_port = htons(port);
      return address;
    }
  }
  throw Error("\"{}\" is not an address such as 127.0.0.1:5000", text);
}

}  // namespace

Socket listen_on_loopback() {
  GuardedDescriptor socket = open_socket();
  tune_for_loopback(socket);
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  if (::bind(socket.get(), generic(address), size) != 0 || ::listen(socket.get(), SOMAXCONN) != 0 ||
      ::getsockname(socket.get(), generic(address), &size) != 0) {
    throw Error("cannot listen on 127.0.0.1: {}", describe_errno(errno));
  }
  return {std::move(socket), to_text(address)};
}

Socket dial(const std::string& address) {
  sockaddr_in peer = parse(address);
  GuardedDescriptor socket = open_socket();
  if (ntohl(peer.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET) tune_for_loopback(socket);
  if (::connect(socket.get(), generic(peer), sizeof peer) != 0 && errno != EINPROGRESS) {
    throw Error("{}: {}", address, describe_errno(errno));
  }
  return {std::move(socket), address};
}

Socket accept_from(const Socket& listener) {
  sockaddr_in peer{};
  socklen_t size = sizeof peer;
  GuardedDescriptor socket(
      [&] { return ::accept4(listener.descriptor.get(), generic(peer), &size, kFlags); });
  if (socket) return {std::move(socket), to_text(peer)};
  if (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED) return {};
  throw Error("cannot accept a connection: {}", describe_errno(errno));
}

bool is_unreachable(const Socket& socket) {
  tcp_info info{};
  socklen_t size = sizeof info;
  if (::getsockopt(socket.descriptor.get(), IPPROTO_TCP, TCP_INFO, &info, &size) != 0) return false;
  // Both counts return to zero with any answer. Probes are what is sent into a full window.
  const bool unanswered = info.tcpi_retransmits >= 3 || info.tcpi_probes >= 3;
  return unanswered && info.tcpi_last_ack_recv >= kSilentSeconds * 1000;
}

}  // namespace shoal::net
