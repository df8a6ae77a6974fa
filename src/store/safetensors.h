// The safetensors format: the length of a JSON header, the header, and then the tensors' bytes
// with no gaps. Failures throw shoal::Error.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"

namespace shoal::store {

struct TensorType {
  std::string dtype;  // such as "F32"
  std::vector<std::uint64_t> shape;

  [[nodiscard]] std::uint64_t element_bytes() const;
  [[nodiscard]] std::uint64_t elements() const;
  [[nodiscard]] std::uint64_t bytes() const;
};

struct NamedTensor {
  std::string name;
  TensorType type;
};

// The start of a file. The tensors' bytes must follow it in the order given.
std::string safetensors_header(std::span<const NamedTensor> tensors);

struct TensorView {
  TensorType type;
  Bytes data;  // not aligned
};

// The views point into `file`.
std::map<std::string, TensorView> parse_safetensors(Bytes file);

}  // namespace shoal::store
