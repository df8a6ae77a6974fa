// The floating-point dtypes of safetensors, to and from the fp32 of the master weights.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/bytes.h"

namespace shoal::store {

// Both round to nearest, ties to even, as PyTorch does.
std::uint16_t to_bf16(float value);
std::uint16_t to_f16(float value);

float from_bf16(std::uint16_t bits);
float from_f16(std::uint16_t bits);

// `dtype` is F32, BF16, F16 or F64; any other throws shoal::Error.
std::vector<std::byte> encode_floats(std::span<const float> values, std::string_view dtype);
std::vector<float> decode_floats(Bytes bytes, std::string_view dtype);

}  // namespace shoal::store
