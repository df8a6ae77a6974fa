#include "coding/rounds.h"

#include <algorithm>
#include <tuple>

namespace shoal::coding {
namespace {

class Round {
 public:
  explicit Round(const RoundLimits& limits)
      : limits_(limits),
        taken_(limits.host_of.size()),
        given_(limits.host_of.size()),
        received_(limits.link_bytes.size()),
        sent_(limits.link_bytes.size()) {}

  // Adds the copy if there is room for it.
  void offer(std::uint32_t chunk, std::uint64_t size, const Holders& holders, std::uint32_t taker) {
    const std::uint32_t to = limits_.host_of[taker];
    std::optional<std::uint32_t> giver;
    if (!holders.empty()) {
      giver = std::ranges::min(holders, {}, [&](std::uint32_t holder) {
        const std::uint32_t host = limits_.host_of[holder];
        return std::tuple(host != to, fullness(sent_, host), given_[holder]);
      });
    }
    const std::uint32_t from = giver ? limits_.host_of[*giver] : to;
    if (from == to) {
      if (taken_[taker] >= limits_.member_bytes) return;
      taken_[taker] += size;
    } else {
      if (fullness(sent_, from) >= 1 || fullness(received_, to) >= 1) return;
      sent_[from] += size;
      received_[to] += size;
    }
    if (giver) given_[*giver] += size;
    moves.push_back({chunk, taker, giver});
  }

  std::vector<Move> moves;

 private:
  using Counts = std::vector<std::uint64_t>;

  [[nodiscard]] double fullness(const Counts& carried, std::uint32_t host) const {
    return static_cast<double>(carried[host]) /
           std::max(1.0, static_cast<double>(limits_.link_bytes[host]));
  }

  const RoundLimits& limits_;
  Counts taken_;  // by each candidate
  Counts given_;
  Counts received_;  // by each host
  Counts sent_;
};

}  // namespace

std::vector<Move> plan_round(std::span<const std::uint64_t> sizes, std::span<const Holders> current,
                             std::span<const Holders> target, const RoundLimits& limits) {
  Round round(limits);
  for (const bool short_of_holders : {true, false}) {
    for (std::uint32_t chunk = 0; chunk < current.size(); ++chunk) {
      const Holders& holders = current[chunk];
      if ((holders.size() < target[chunk].size()) != short_of_holders) continue;
      for (const std::uint32_t taker : target[chunk]) {
        if (std::ranges::count(holders, taker) == 0)
          round.offer(chunk, sizes[chunk], holders, taker);
      }
    }
  }
  return std::move(round.moves);
}

}  // namespace shoal::coding
