// A frame on the socket: a prefix, the header, and the payload unless it is shared. Each part is
// padded to 8 bytes, so that headers can be read where they land.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>

#include "base/bytes.h"
#include "base/error.h"
#include "net/mapping.h"
#include "net/transport.h"

namespace shoal::net {

static_assert(std::endian::native == std::endian::little, "structs cross the wire as they are");

enum class FrameKind : std::uint64_t {
  kInline = 1,
  kShared = 2,
  kFarewell = 3,  // the header is the sender's reason for ending the link
};

struct FramePrefix {
  FrameKind kind = FrameKind::kInline;
  std::uint32_t header_size = 0;
  std::uint32_t payload_size = 0;
  std::uint64_t offset = 0;  // of a shared payload, in the sender's file
};

constexpr std::size_t padded_size(std::size_t size) { return round_up(size, 8); }

inline void check_frame_sizes(std::size_t header, std::size_t payload) {
  if (header > kMaxHeaderBytes) {
    throw Error("a header of {} bytes is over the limit of {}", header, kMaxHeaderBytes);
  }
  if (payload > kMaxPayloadBytes) {
    throw Error("a payload of {} bytes is over the limit of {}", payload, kMaxPayloadBytes);
  }
}

// A peer's words, made fit for a terminal.
inline std::string printable(Bytes bytes) {
  constexpr std::size_t kLongest = 200;
  std::string text(reinterpret_cast<const char*>(bytes.data()), std::min(bytes.size(), kLongest));
  std::replace_if(
      text.begin(), text.end(), [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  return text;
}

template <class Plain>
Bytes bytes_of(const Plain& value) {
  return std::as_bytes(std::span(&value, 1));
}

}  // namespace shoal::net
