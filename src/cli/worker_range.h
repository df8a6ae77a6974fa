// A launcher's own workers. It counts them from 0, and the job and its user by their indexes.
#pragma once

#include <optional>

namespace shoal::cli {

struct WorkerRange {
  unsigned first = 0;
  unsigned count = 0;

  // Which of them has that index, if any.
  [[nodiscard]] std::optional<unsigned> find(int index) const {
    const unsigned own = static_cast<unsigned>(index) - first;
    return index >= 0 && own < count ? std::optional(own) : std::nullopt;
  }
};

}  // namespace shoal::cli
