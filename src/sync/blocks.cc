#include "sync/blocks.h"

#include <algorithm>
#include <utility>

namespace shoal::sync {

std::vector<std::uint64_t> deal_block(std::uint64_t left, std::uint64_t most,
                                      std::span<const Pace> teams) {
  std::vector<std::uint64_t> batches(teams.size());
  if (batches.empty() || left == 0) return batches;
  const std::uint64_t blocks = (left - 1) / most + 1;
  std::uint64_t size = (left - 1) / blocks + 1;

  const double slowest = std::ranges::max(teams, {}, &Pace::batch_seconds).batch_seconds;
  // Each gets one first, or a team that was once slow would never be timed again.
  const auto end_with_one_more = [&](std::size_t team) {
    const auto count = static_cast<double>(batches[team] + 1);
    const auto [seconds, transit] = teams[team];
    const double end = slowest == 0 ? count : transit + count * (seconds > 0 ? seconds : slowest);
    return std::pair(batches[team] > 0, end);
  };
  for (; size > 0; --size) {
    std::size_t best = 0;
    for (std::size_t team = 1; team < batches.size(); ++team) {
      if (end_with_one_more(team) < end_with_one_more(best)) best = team;
    }
    ++batches[best];
  }
  return batches;
}

std::vector<std::uint64_t> cut_batches(std::uint64_t batches, std::uint64_t in_block,
                                       std::uint64_t teams) {
  const std::uint64_t steps = std::clamp(in_block, batches, batches * teams);
  std::vector<std::uint64_t> cuts;
  cuts.reserve(batches);
  for (std::uint64_t i = 0; i < batches; ++i) {
    cuts.push_back((i + 1) * steps / batches - i * steps / batches);
  }
  return cuts;
}

double block_momentum(std::span<const std::uint64_t> batches, std::uint64_t merges) {
  double sum = 0;
  double squares = 0;
  for (const std::uint64_t own : batches) {
    sum += static_cast<double>(own);
    squares += static_cast<double>(own) * static_cast<double>(own);
  }
  const auto k = static_cast<double>(merges);
  return sum > 0 ? std::min(1 - squares / (sum * sum), k / (k + 3)) : 0;
}

}  // namespace shoal::sync
