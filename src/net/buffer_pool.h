// Private memory for payloads that arrive over a socket.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace shoal::net {

class BufferPool {
 public:
  struct Buffer {
    std::span<std::byte> bytes;
    // The buffer returns when the last copy drops: on any thread, and even after the pool is gone.
    std::shared_ptr<const void> keep_alive;
  };

  BufferPool();

  // Aligned to 64 bytes.
  Buffer take(std::size_t size);

 private:
  struct Store;
  template <class T>
  struct Allocator;
  std::shared_ptr<Store> store_;
};

}  // namespace shoal::net
