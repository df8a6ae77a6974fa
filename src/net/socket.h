// Non-blocking TCP sockets, set up the way links want them.
#pragma once

#include <string>

#include "net/fork_guard.h"

namespace shoal::net {

struct Socket {
  GuardedDescriptor descriptor;
  std::string address;  // "IP:PORT": a listener's own, else the peer's
};

// These three throw Error, with the reason.
Socket listen_on_loopback();
// Returns before the connection is made; the first read or write reports a failure.
Socket dial(const std::string& address);
// The descriptor is empty if nobody is waiting.
Socket accept_from(const Socket& listener);

// Whether the peer's host has stopped acknowledging what we send. The host of a process that is
// only stopped, or slow to read, still does.
bool is_unreachable(const Socket& socket);

}  // namespace shoal::net
