// Keeps the holders that may stay, adds those that are missing, and then moves copies and
// ownership for as long as a move is worth making. Every move lowers the sum of the squared
// excesses, so the search ends. It ends where no move is worth making, which is why placing its
// own result changes nothing.
#include "coding/placement.h"

#include <algorithm>
#include <numeric>
#include <queue>
#include <utility>

#include "base/error.h"
#include "coding/loads.h"

namespace shoal::coding {
namespace {

// Imbalance below this part of a member's target is not worth any traffic.
constexpr double kSlack = 0.01;

// `gap` is the giver's excess less the taker's. Half a byte keeps rounding from undoing a move.
bool worth_moving(std::uint64_t size, double gap, double takers_target) {
  return gap > static_cast<double>(size) + kSlack * takers_target + 0.5;
}

class Placer {
 public:
  Placer(std::span<const std::uint64_t> sizes, std::span<const Candidate> candidates,
         unsigned redundancy)
      : sizes_(sizes),
        bytes_(std::accumulate(sizes.begin(), sizes.end(), std::uint64_t{0})),
        loads_(candidates, redundancy, bytes_),
        placement_(sizes.size()),
        chunks_of_(candidates.size()) {}

  std::vector<Holders> place(std::span<const Holders> current) && {
    keep(current);
    fill();
    while (move_copies()) {
    }
    move_ownership();
    return std::move(placement_);
  }

 private:
  void keep(std::span<const Holders> current) {
    std::vector<std::uint64_t> held(chunks_of_.size());
    for (std::size_t chunk = 0; chunk < std::min(current.size(), sizes_.size()); ++chunk) {
      for (const std::uint32_t member : current[chunk]) {
        ensure(member < held.size(), "a chunk's holder is a candidate");
        if (sizes_[chunk] == 0 || !loads_.stays(member)) continue;
        placement_[chunk].push_back(member);
        held[member] += sizes_[chunk];
      }
    }
    for (std::uint32_t member = 0; member < held.size(); ++member) {
      if (held[member] > 0) loads_.add(member, held[member]);
    }
    for (std::size_t chunk = 0; chunk < sizes_.size(); ++chunk) {
      drop_surplus(chunk);
      for (const std::uint32_t member : placement_[chunk]) chunks_of_[member].push_back(chunk);
    }
  }

  // Of holders that are too many, or share a domain, the neediest keep the chunk.
  void drop_surplus(std::size_t chunk) {
    Holders& holders = placement_[chunk];
    Holders neediest_first = holders;
    std::sort(neediest_first.begin(), neediest_first.end(), [&](std::uint32_t a, std::uint32_t b) {
      return std::pair(loads_.excess(a), a) < std::pair(loads_.excess(b), b);
    });
    Holders kept;
    for (const std::uint32_t member : neediest_first) {
      if (kept.size() < loads_.copies() && !loads_.shares_domain(member, kept)) {
        kept.push_back(member);
      } else {
        holders.erase(std::find(holders.begin(), holders.end(), member));
        loads_.remove(member, sizes_[chunk]);
      }
    }
  }

  // The largest chunks go first, so that the small ones even out what they leave.
  void fill() {
    std::vector<std::size_t> order(sizes_.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](std::size_t a, std::size_t b) { return sizes_[a] > sizes_[b]; });
    for (const std::size_t chunk : order) {
      while (sizes_[chunk] > 0 && placement_[chunk].size() < loads_.copies()) {
        const std::uint32_t member = loads_.next_holder(placement_[chunk]);
        placement_[chunk].push_back(member);
        chunks_of_[member].push_back(chunk);
        loads_.add(member, sizes_[chunk]);
      }
    }
  }

  // Offers every copy once. The member with the most excess always gives next, so that nobody
  // gives what it must get back. It offers its newest copies first, which have cost nothing yet.
  bool move_copies() {
    std::priority_queue<std::pair<double, std::uint32_t>> givers;
    std::vector<std::size_t> unoffered(chunks_of_.size());
    for (std::uint32_t member = 0; member < chunks_of_.size(); ++member) {
      unoffered[member] = chunks_of_[member].size();
      givers.emplace(loads_.excess(member), member);
    }
    bool moved = false;
    while (!givers.empty()) {
      const std::uint32_t giver = givers.top().second;
      givers.pop();
      while (unoffered[giver] > 0) {
        if (!offer(giver, --unoffered[giver])) continue;
        moved = true;
        givers.emplace(loads_.excess(giver), giver);
        break;
      }
    }
    return moved;
  }

  bool offer(std::uint32_t giver, std::size_t position) {
    std::vector<std::size_t>& chunks = chunks_of_[giver];
    const std::size_t chunk = chunks[position];
    Holders& holders = placement_[chunk];
    const std::uint32_t taker = loads_.replacement(giver, holders);
    const double gap = loads_.excess(giver) - loads_.excess(taker);
    if (!worth_moving(sizes_[chunk], gap, loads_.target(taker))) return false;

    std::replace(holders.begin(), holders.end(), giver, taker);
    chunks[position] = chunks.back();
    chunks.pop_back();
    chunks_of_[taker].push_back(chunk);
    loads_.remove(giver, sizes_[chunk]);
    loads_.add(taker, sizes_[chunk]);
    return true;
  }

  void move_ownership() {
    std::vector<std::uint64_t> owned(chunks_of_.size());
    for (std::size_t chunk = 0; chunk < sizes_.size(); ++chunk) {
      if (!placement_[chunk].empty()) owned[placement_[chunk].front()] += sizes_[chunk];
    }
    const auto target = [&](std::uint32_t member) {
      return loads_.weight(member) * static_cast<double>(bytes_);
    };
    const auto excess = [&](std::uint32_t member) {
      return static_cast<double>(owned[member]) - target(member);
    };
    const auto needier = [&](std::uint32_t a, std::uint32_t b) { return excess(a) < excess(b); };

    for (bool moved = true; std::exchange(moved, false);) {
      for (std::size_t chunk = 0; chunk < sizes_.size(); ++chunk) {
        Holders& holders = placement_[chunk];
        if (holders.empty()) continue;
        std::uint32_t& owner = holders.front();
        std::uint32_t& taker = *std::min_element(holders.begin(), holders.end(), needier);
        if (!worth_moving(sizes_[chunk], excess(owner) - excess(taker), target(taker))) continue;
        owned[owner] -= sizes_[chunk];
        owned[taker] += sizes_[chunk];
        std::swap(owner, taker);
        moved = true;
      }
    }
  }

  std::span<const std::uint64_t> sizes_;
  std::uint64_t bytes_;
  Loads loads_;
  std::vector<Holders> placement_;
  std::vector<std::vector<std::size_t>> chunks_of_;
};

}  // namespace

std::vector<Holders> place(std::span<const std::uint64_t> sizes, std::span<const Holders> current,
                           std::span<const Candidate> candidates, unsigned redundancy) {
  return Placer(sizes, candidates, redundancy).place(current);
}

}  // namespace shoal::coding
