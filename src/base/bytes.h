// Views of raw memory, and its fingerprint.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace shoal {

using Bytes = std::span<const std::byte>;

// `bytes` must be aligned for floats, as every block and payload is.
inline std::span<const float> as_floats(Bytes bytes) {
  return {reinterpret_cast<const float*>(bytes.data()), bytes.size() / sizeof(float)};
}

// XXH3, 64 bits. Snapshots store it, so it may never change.
std::uint64_t fingerprint(Bytes bytes);

}  // namespace shoal
