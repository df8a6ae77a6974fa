#include "store/float_formats.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/error.h"

namespace shoal::store {
namespace {

std::uint32_t shift_to_even(std::uint32_t bits, unsigned shift) {
  const std::uint32_t odd = (bits >> shift) & 1U;
  return (bits + (1U << (shift - 1)) - 1 + odd) >> shift;
}

template <class Stored, class Convert>
std::vector<std::byte> encode_as(std::span<const float> values, Convert convert) {
  std::vector<std::byte> bytes(values.size() * sizeof(Stored));
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Stored stored = convert(values[i]);
    std::memcpy(&bytes[i * sizeof(Stored)], &stored, sizeof(Stored));
  }
  return bytes;
}

template <class Stored, class Convert>
std::vector<float> decode_as(Bytes bytes, Convert convert) {
  std::vector<float> values(bytes.size() / sizeof(Stored));
  for (std::size_t i = 0; i < values.size(); ++i) {
    Stored stored{};
    std::memcpy(&stored, &bytes[i * sizeof(Stored)], sizeof(Stored));
    values[i] = static_cast<float>(convert(stored));
  }
  return values;
}

constexpr auto kSame = [](auto value) { return value; };

}  // namespace

std::uint16_t to_bf16(float value) {
  if (std::isnan(value)) return 0x7fc0;
  return static_cast<std::uint16_t>(shift_to_even(std::bit_cast<std::uint32_t>(value), 16));
}

std::uint16_t to_f16(float value) {
  const float size = std::fabs(value);
  std::uint32_t bits = 0;
  if (std::isnan(value)) {
    bits = 0x7e00;
  } else if (size >= 0x1p16F) {
    bits = 0x7c00;
  } else if (size < 0x1p-14F) {
    bits = static_cast<std::uint32_t>(std::nearbyint(size * 0x1p24F));  // subnormal
  } else {
    // A carry out of the mantissa raises the exponent, up to infinity, which is what is wanted.
    bits = shift_to_even(std::bit_cast<std::uint32_t>(size) - ((127U - 15U) << 23U), 13);
  }
  return static_cast<std::uint16_t>(bits | (std::signbit(value) ? 0x8000U : 0U));
}

float from_bf16(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16U); }

float from_f16(std::uint16_t bits) {
  const int exponent = (bits >> 10) & 0x1f;
  const int mantissa = bits & 0x3ff;
  float size = 0;
  if (exponent == 0x1f) {
    using Limits = std::numeric_limits<float>;
    size = mantissa == 0 ? Limits::infinity() : Limits::quiet_NaN();
  } else if (exponent == 0) {
    size = static_cast<float>(mantissa) * 0x1p-24F;
  } else {
    size = std::ldexp(static_cast<float>(mantissa + 0x400), exponent - 25);
  }
  return (bits & 0x8000) != 0 ? -size : size;
}

std::vector<std::byte> encode_floats(std::span<const float> values, std::string_view dtype) {
  if (dtype == "F32") return encode_as<float>(values, kSame);
  if (dtype == "BF16") return encode_as<std::uint16_t>(values, to_bf16);
  if (dtype == "F16") return encode_as<std::uint16_t>(values, to_f16);
  if (dtype == "F64") return encode_as<double>(values, kSame);
  throw Error("cannot convert weights to {}", dtype);
}

std::vector<float> decode_floats(Bytes bytes, std::string_view dtype) {
  if (dtype == "F32") return decode_as<float>(bytes, kSame);
  if (dtype == "BF16") return decode_as<std::uint16_t>(bytes, from_bf16);
  if (dtype == "F16") return decode_as<std::uint16_t>(bytes, from_f16);
  if (dtype == "F64") return decode_as<double>(bytes, kSame);
  throw Error("cannot convert weights from {}", dtype);
}

}  // namespace shoal::store
