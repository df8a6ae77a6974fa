// The file behind a shared arena, as its owner and as a peer see it.
//
// It has no name, so nothing is left of it however its users end. A peer reaches it through the
// owner's entry in /proc. Its first page holds a random identity, which tells it from whatever
// that entry means on another host or in another container.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "base/bytes.h"
#include "net/fork_guard.h"
#include "net/mapping.h"

namespace shoal::net {

// What a peer needs to map the file. All zeros offers nothing.
struct Offer {
  std::int32_t process = 0;
  std::int32_t descriptor = 0;
  std::uint64_t capacity = 0;
  std::array<unsigned char, 16> identity{};
};

class SharedFile {
 public:
  // Throws Error, with the reason, if the directory cannot hold one.
  SharedFile(std::string directory, bool hide_from_children);

  // Fresh bytes whose pages exist, so that touching them cannot raise SIGBUS. Throws Error if
  // there is no room. One thread at a time; the const members need no lock.
  std::byte* carve(std::size_t size);

  [[nodiscard]] const Offer& offer() const { return offer_; }

  // Where the bytes lie in the file, if they do. Never 0.
  [[nodiscard]] std::optional<std::uint64_t> offset_of(Bytes bytes) const;

 private:
  void require_free(std::uint64_t wanted) const;
  void grow_to(std::uint64_t size);

  std::string directory_;
  GuardedDescriptor file_;
  Mapping mapping_;
  Offer offer_;
  std::uint64_t size_ = 0;
  std::uint64_t used_ = 0;
};

// Stays readable after its owner has died.
class PeerFile {
 public:
  // Null if the offered file cannot be reached from this process.
  static std::shared_ptr<PeerFile> open(const Offer& offer);

  PeerFile(GuardedDescriptor file, Mapping mapping);

  // Empty if the range is not within the file.
  std::optional<Bytes> view(std::uint64_t offset, std::uint64_t length);

 private:
  GuardedDescriptor file_;
  Mapping mapping_;
  std::uint64_t known_size_ = 0;
};

}  // namespace shoal::net
