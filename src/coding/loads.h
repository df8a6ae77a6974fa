// The bytes that each candidate holds, against the bytes that it should. Pure.
//
// A candidate's *target* is its part of all copies, and its *excess* is what it holds beyond that.
// The *neediest* has the least excess.
#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <tuple>
#include <vector>

#include "coding/placement.h"

namespace shoal::coding {

class Loads {
 public:
  // Nobody holds anything yet. `bytes` is the size of one copy of all chunks.
  Loads(std::span<const Candidate> candidates, unsigned redundancy, std::uint64_t bytes);

  [[nodiscard]] std::size_t copies() const { return copies_; }
  [[nodiscard]] bool stays(std::uint32_t member) const { return members_[member].weight > 0; }
  [[nodiscard]] double target(std::uint32_t member) const { return members_[member].target; }
  [[nodiscard]] double excess(std::uint32_t member) const;
  // Its part of the capacity of all who stay.
  [[nodiscard]] double weight(std::uint32_t member) const { return members_[member].weight; }
  [[nodiscard]] bool shares_domain(std::uint32_t member, const Holders& holders) const;

  void add(std::uint32_t member, std::uint64_t bytes);
  void remove(std::uint32_t member, std::uint64_t bytes);

  // Who should hold a copy besides `holders`. The neediest domain goes first, since one that
  // is passed over too often cannot catch up: it may take only one copy of each chunk.
  [[nodiscard]] std::uint32_t next_holder(const Holders& holders) const;

  // The neediest member that could take the place of `holder`, which may be `holder` itself.
  [[nodiscard]] std::uint32_t replacement(std::uint32_t holder, const Holders& holders) const;

 private:
  using Rank = std::tuple<double, std::uint64_t, std::uint32_t>;  // excess, tie-break, index

  struct Member {
    std::uint32_t domain = 0;
    double weight = 0;
    double target = 0;
    std::uint64_t held = 0;
  };
  struct Group {
    double weight = 0;
    double target = 0;
    std::uint64_t held = 0;
    std::set<Rank> members;
  };

  void set_targets(std::uint64_t bytes);
  void set_held(std::uint32_t member, std::uint64_t bytes);
  [[nodiscard]] Rank member_rank(std::uint32_t member) const;
  [[nodiscard]] Rank domain_rank(std::uint32_t domain) const;

  std::vector<Member> members_;
  std::vector<Group> domains_;
  std::set<Rank> ranked_domains_;
  std::set<Rank> neediest_members_;  // one of each domain
  std::size_t copies_ = 0;
};

}  // namespace shoal::coding
