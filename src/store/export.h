// A snapshot's weights as one safetensors file, which load_state_dict() takes strictly.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

namespace shoal::store {

enum class Weights : std::uint8_t {
  Trained,
  Averaged,  // by ema_decay
};

struct Exported {
  std::string snapshot;
  std::uint64_t step = 0;
  std::uint64_t tensors = 0;
  std::uint64_t bytes = 0;
};

// Takes the newest good snapshot; `warn` hears of newer ones that are not. Holds one tensor in
// memory at a time. Throws InputError if the run has nothing of the kind, or `file` is not a file.
Exported export_weights(const std::filesystem::path& run, const std::filesystem::path& file,
                        Weights weights, const std::function<void(const std::string&)>& warn);

}  // namespace shoal::store
