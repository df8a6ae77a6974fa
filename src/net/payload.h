// The tensor bytes that arrived beside a message.
#pragma once

#include <memory>

#include "base/bytes.h"

namespace shoal::net {

// Aligned for floats. Over shared memory the bytes are the sender's own, so they hold what was
// sent only until the sender writes there again; the protocol says when that may be.
struct Payload {
  Bytes bytes;
  std::shared_ptr<const void> keep_alive;
};

}  // namespace shoal::net
