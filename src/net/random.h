// Bytes that nobody can guess.
#pragma once

#include <openssl/rand.h>

#include <array>
#include <cstddef>

#include "base/error.h"

namespace shoal::net {

template <std::size_t kSize>
std::array<unsigned char, kSize> random_bytes() {
  std::array<unsigned char, kSize> bytes{};
  if (RAND_bytes(bytes.data(), kSize) != 1) throw Error("OpenSSL has no source of randomness");
  return bytes;
}

}  // namespace shoal::net
