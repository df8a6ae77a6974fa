// Turns a link's bytes back into frames. Prefixes and headers are read in bulk into a staging
// buffer; a large payload is read straight into the buffer that the receiver gets.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "net/buffer_pool.h"
#include "net/frame.h"
#include "net/payload.h"
#include "net/shared_file.h"

namespace shoal::net {

class Inbox {
 public:
  struct Frame {
    FrameKind kind;
    Bytes header;  // lasts until the next call of space()
    Payload payload;
  };

  // `peer_file` is null if the peer's payloads all come inline.
  Inbox(BufferPool& pool, std::shared_ptr<PeerFile> peer_file);

  // Where the next bytes go: the first part, then the second. Take every frame before asking.
  std::array<std::span<std::byte>, 2> space();
  void received(std::size_t count);

  // Empty until a frame is whole. Throws Error, with the reason, if it is malformed.
  std::optional<Frame> next();

 private:
  [[nodiscard]] FramePrefix prefix() const;
  Payload shared_payload(const FramePrefix& prefix);
  std::optional<Payload> inline_payload(const FramePrefix& prefix);

  BufferPool& pool_;
  std::shared_ptr<PeerFile> peer_file_;

  // Holds the stream from the current frame on, less the payload bytes that were read directly.
  std::vector<std::byte> staging_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::size_t head_size_ = 0;  // of the current frame's prefix and header, once known

  BufferPool::Buffer payload_;
  std::span<std::byte> missing_;  // the part of payload_ that has not arrived
};

}  // namespace shoal::net
