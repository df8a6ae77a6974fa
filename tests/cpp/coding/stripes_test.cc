#include "coding/stripes.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <set>

#include "coding/domains.h"

namespace shoal::coding {
namespace {

using Sizes = std::vector<std::uint64_t>;

Striping plan_afresh(const Sizes& sizes, const std::vector<Candidate>& candidates,
                     unsigned redundancy) {
  return plan_stripes(sizes, std::vector<Holders>(sizes.size()), candidates, redundancy);
}

std::vector<Holders> holders_of(const Striping& striping) {
  std::vector<Holders> holders;
  for (const auto& owner : striping.owners) holders.push_back(owner ? Holders{*owner} : Holders{});
  return holders;
}

// Chunks and rows on each candidate.
std::vector<std::pair<int, int>> count_parts(const Striping& striping, std::size_t candidates) {
  std::vector<std::pair<int, int>> counts(candidates);
  for (const Holders& holders : holders_of(striping)) ++counts[holders.at(0)].first;
  for (const Stripe& stripe : striping.stripes) {
    for (const std::uint32_t holder : stripe.parity) ++counts[holder].second;
  }
  return counts;
}

RC_GTEST_PROP(Stripes, SpanDomainsAndStayPut, ()) {
  const auto sizes =
      *rc::gen::container<Sizes>(rc::gen::element<std::uint64_t>(0, 7, 64, 1024, 1024));
  const auto redundancy = *rc::gen::inRange(0U, 4U);
  std::vector<Candidate> candidates(*rc::gen::inRange(1, 14));
  for (Candidate& candidate : candidates) {
    candidate = {std::to_string(*rc::gen::inRange(0, 5)), "", *rc::gen::element(1.0, 1.0, 4.0),
                 *rc::gen::element(false, false, true), *rc::gen::element(false, false, true)};
  }
  const Striping striping = plan_afresh(sizes, candidates, redundancy);
  const std::vector<Holders> owners = holders_of(striping);

  const auto domains = number_domains(candidates, failure_domain(candidates, redundancy));
  const auto stay = staying(candidates);
  std::set<std::uint32_t> usable;
  for (const std::uint32_t index : stay) usable.insert(domains[index]);
  std::multiset<std::uint32_t> striped;
  for (const Stripe& stripe : striping.stripes) {
    RC_ASSERT(stripe.parity.size() == std::min<std::size_t>(redundancy, usable.size() - 1));
    Holders holders = stripe.parity;
    for (const std::uint32_t chunk : stripe.chunks) holders.push_back(owners[chunk].at(0));
    striped.insert(stripe.chunks.begin(), stripe.chunks.end());
    std::set<std::uint32_t> used;
    for (const std::uint32_t holder : holders) {
      RC_ASSERT(used.insert(domains[holder]).second);
      RC_ASSERT(std::ranges::count(stay, holder) == 1);
    }
  }
  for (std::uint32_t chunk = 0; chunk < sizes.size(); ++chunk) {
    RC_ASSERT(striped.count(chunk) == (sizes[chunk] == 0 ? 0U : 1U));
  }

  const Striping again = plan_stripes(sizes, owners, candidates, redundancy);
  for (std::size_t i = 0; i < striping.stripes.size(); ++i) {
    RC_ASSERT(again.stripes[i].chunks == striping.stripes[i].chunks);
  }
  RC_ASSERT(holders_of(again) == owners);
}

TEST(Stripes, EqualCandidatesGetEqualStripesAndRotatingParity) {
  const auto counts = count_parts(plan_afresh(Sizes(120, 1024), std::vector<Candidate>(4), 1), 4);
  EXPECT_EQ(counts, (std::vector<std::pair<int, int>>(4, {30, 10})));
}

TEST(Stripes, PartsFollowCapacity) {
  std::vector<Candidate> candidates(6);
  candidates[4].capacity = candidates[5].capacity = 2;
  const auto counts = count_parts(plan_afresh(Sizes(300, 1024), candidates, 1), 6);
  EXPECT_EQ(counts[0].first + counts[0].second, 50);
  EXPECT_EQ(counts[5].first + counts[5].second, 100);
}

TEST(Stripes, AReliableCandidateTakesTheParity) {
  std::vector<Candidate> candidates(4);
  candidates[2].reliable = true;
  EXPECT_EQ(count_parts(plan_afresh(Sizes(90, 1024), candidates, 1), 4)[2], std::pair(0, 30));
}

TEST(Stripes, AJoinerTakesOnlyItsOwnPart) {
  const Sizes sizes(120, 1024);
  const auto before = holders_of(plan_afresh(sizes, std::vector<Candidate>(4), 1));
  const auto after = holders_of(plan_stripes(sizes, before, std::vector<Candidate>(5), 1));
  int moved = 0;
  for (std::size_t chunk = 0; chunk < sizes.size(); ++chunk)
    moved += before[chunk] != after[chunk] ? 1 : 0;
  EXPECT_EQ(moved, 24);
}

}  // namespace
}  // namespace shoal::coding
