// Writes to a socket without copying: the socket borrows the pages themselves, through a pipe. On
// loopback that leaves one copy, the reader's, and saves about a third of the CPU time.
//
// The bytes are read when the peer reads them, just as a shared payload's are.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstddef>

#include "base/bytes.h"
#include "net/fork_guard.h"

namespace shoal::net {

class PageLender {
 public:
  // Whether `bytes` should go through write(). Once it has begun a run of bytes, the rest must.
  [[nodiscard]] bool wants(Bytes bytes) const;

  // As send(). Where the system forbids lending, it copies, and wants nothing from then on.
  ssize_t write(int socket, Bytes bytes);

 private:
  bool fill_pipe(Bytes bytes);

  std::array<GuardedDescriptor, 2> pipe_;
  std::size_t in_pipe_ = 0;  // the first bytes of the next write
  bool forbidden_ = false;
};

}  // namespace shoal::net
