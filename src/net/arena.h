// Memory for tensor data. Where it can, it is shared memory, which peers on this host read in
// place.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "base/bytes.h"

namespace shoal::net {

class Arena;
class SharedFile;

// Memory that goes back to its arena with this object. It stays readable for as long as the arena
// lives, so a send that is still queued may read stale bytes but never faults.
class Block {
 public:
  Block() = default;
  Block(Block&& other) noexcept;
  Block& operator=(Block&& other) noexcept;
  ~Block();

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }
  [[nodiscard]] std::span<float> floats() const {
    return {reinterpret_cast<float*>(bytes_.data()), bytes_.size() / sizeof(float)};
  }
  explicit operator bool() const { return arena_ != nullptr; }

 private:
  friend class Arena;
  Arena* arena_ = nullptr;
  std::span<std::byte> bytes_;
};

struct ArenaOptions {
  // Where the unnamed shared file lives, such as /dev/shm. Empty for private memory.
  std::string shared_directory;
  // Called once, with a sentence for the user, if shared memory runs short or cannot be had.
  // Blocks are then private, and travel over TCP.
  std::function<void(const std::string&)> on_fallback;
  // Keeps large and shared blocks out of forked children, which then must not touch them. Without
  // this, each private page that is written while a child lives is copied.
  bool hide_from_children = false;
};

// Safe to use from several threads. Must outlive its blocks.
class Arena {
 public:
  explicit Arena(ArenaOptions options = {});
  ~Arena();

  // Aligned to 64 bytes, with unspecified contents. A freed block of that size is used again.
  Block allocate(std::size_t bytes);

  // Bytes taken from the system so far. Constant once training is steady.
  [[nodiscard]] std::uint64_t footprint() const;

  // The file that peers may map, or null if every block is private.
  [[nodiscard]] const SharedFile* shared_file() const;

 private:
  friend class Block;
  void release(std::span<std::byte> bytes);

  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace shoal::net
