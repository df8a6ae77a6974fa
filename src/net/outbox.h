// The bytes that a link has yet to write. Prefixes and headers are copied into one run of text;
// payloads stay where they are, and are gathered as the socket takes them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/bytes.h"
#include "net/frame.h"
#include "net/page_lender.h"

namespace shoal::net {

class TlsStream;

class Outbox {
 public:
  void add_text(Bytes text);
  void add_frame(const FramePrefix& prefix, Bytes header, Bytes inline_payload = {});

  [[nodiscard]] bool empty() const { return sending_.text.empty() && filling_.text.empty(); }

  // Writes what the socket takes, but little enough that other links get their turn. Returns 0,
  // or the errno value of a failure.
  int write_to(int socket);
  // The same, but the stream may keep some of what it takes.
  int write_to(TlsStream& stream);

 private:
  struct Insert {
    std::size_t position = 0;  // in the text
    Bytes payload;
  };
  struct Batch {
    std::vector<std::byte> text;
    std::vector<Insert> inserts;
  };
  struct Cursor {
    std::size_t text = 0;
    std::size_t insert = 0;
    std::size_t payload = 0;
  };

  struct Attempt {
    std::size_t offered = 0;
    ssize_t written = 0;
  };

  // The unbroken bytes at the cursor, which moves past at most `limit` of them. Empty at the end.
  Bytes take(Cursor& cursor, std::size_t limit = SIZE_MAX) const;
  Attempt write_once(int socket);
  void advance(std::size_t count);

  // Two batches take turns, so their memory is used again even if the link is never idle.
  Batch sending_;
  Batch filling_;
  Cursor sent_;
  PageLender lender_;
};

}  // namespace shoal::net
