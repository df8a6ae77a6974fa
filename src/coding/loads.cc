#include "coding/loads.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/bytes.h"
#include "base/error.h"
#include "coding/domains.h"

namespace shoal::coding {
namespace {

// Ties broken by index would pair the same members for every chunk. After a loss, the one partner
// would then have to send everything, and could take none of it.
std::uint64_t tie_break(std::uint32_t index, std::uint64_t held) {
  const std::array<std::uint64_t, 2> key{index, held};
  return held == 0 ? 0 : fingerprint(std::as_bytes(std::span(key)));
}

template <class Rank>
void rerank(std::set<Rank>& ranking, const Rank& from, const Rank& to) {
  auto node = ranking.extract(from);
  node.value() = to;
  ranking.insert(std::move(node));
}

}  // namespace

Loads::Loads(std::span<const Candidate> candidates, unsigned redundancy, std::uint64_t bytes)
    : members_(candidates.size()), domains_(candidates.size()) {
  const auto domain_of = number_domains(candidates, failure_domain(candidates, redundancy));
  const std::vector<std::uint32_t> stayers = staying(candidates);
  const auto capacity = [&](std::uint32_t member) {
    return std::max(kLeastCapacity, candidates[member].capacity);
  };
  double total = 0;
  for (const std::uint32_t member : stayers) total += capacity(member);
  std::set<std::uint32_t> in_use;
  for (const std::uint32_t member : stayers) {
    members_[member] = {.domain = domain_of[member], .weight = capacity(member) / total};
    domains_[domain_of[member]].weight += members_[member].weight;
    in_use.insert(domain_of[member]);
  }
  copies_ = std::min(std::size_t{redundancy} + 1, in_use.size());
  set_targets(bytes);

  for (const std::uint32_t member : stayers) {
    domains_[domain_of[member]].members.insert(member_rank(member));
  }
  for (const std::uint32_t domain : in_use) {
    ranked_domains_.insert(domain_rank(domain));
    neediest_members_.insert(*domains_[domain].members.begin());
  }
}

// Targets follow capacity, except that no domain holds more than one copy of everything.
void Loads::set_targets(std::uint64_t bytes) {
  std::vector<Group*> lightest_first;
  for (Group& domain : domains_) {
    if (domain.weight > 0) lightest_first.push_back(&domain);
  }
  std::stable_sort(lightest_first.begin(), lightest_first.end(),
                   [](const Group* a, const Group* b) { return a->weight < b->weight; });
  std::vector<double> weight_up_to;
  weight_up_to.reserve(lightest_first.size());
  double weight = 0;
  for (const Group* domain : lightest_first) weight_up_to.push_back(weight += domain->weight);

  auto copies_left = static_cast<double>(copies_);
  for (std::size_t i = lightest_first.size(); i-- > 0;) {
    const double part = std::min(1.0, copies_left * lightest_first[i]->weight / weight_up_to[i]);
    lightest_first[i]->target = part * static_cast<double>(bytes);
    copies_left -= part;
  }
  for (Member& member : members_) {
    const Group& domain = domains_[member.domain];
    if (member.weight > 0) member.target = domain.target * (member.weight / domain.weight);
  }
}

double Loads::excess(std::uint32_t member) const {
  return static_cast<double>(members_[member].held) - members_[member].target;
}

bool Loads::shares_domain(std::uint32_t member, const Holders& holders) const {
  return std::any_of(holders.begin(), holders.end(), [&](std::uint32_t holder) {
    return members_[holder].domain == members_[member].domain;
  });
}

void Loads::add(std::uint32_t member, std::uint64_t bytes) {
  set_held(member, members_[member].held + bytes);
}

void Loads::remove(std::uint32_t member, std::uint64_t bytes) {
  set_held(member, members_[member].held - bytes);
}

std::uint32_t Loads::next_holder(const Holders& holders) const {
  for (const auto& [excess, tie, domain] : ranked_domains_) {
    const std::uint32_t member = std::get<2>(*domains_[domain].members.begin());
    if (!shares_domain(member, holders)) return member;
  }
  broken_invariant("there is a domain for every copy", __FILE__, __LINE__);
}

std::uint32_t Loads::replacement(std::uint32_t holder, const Holders& holders) const {
  for (const auto& [excess, tie, member] : neediest_members_) {
    if (members_[member].domain == members_[holder].domain) return member;
    if (!shares_domain(member, holders)) return member;
  }
  broken_invariant("every holder's domain is ranked", __FILE__, __LINE__);
}

void Loads::set_held(std::uint32_t member, std::uint64_t bytes) {
  const std::uint32_t index = members_[member].domain;
  Group& domain = domains_[index];
  const Rank old_member = member_rank(member);
  const Rank old_domain = domain_rank(index);
  const Rank old_neediest = *domain.members.begin();

  domain.held = domain.held - members_[member].held + bytes;
  members_[member].held = bytes;

  rerank(domain.members, old_member, member_rank(member));
  rerank(ranked_domains_, old_domain, domain_rank(index));
  rerank(neediest_members_, old_neediest, *domain.members.begin());
}

Loads::Rank Loads::member_rank(std::uint32_t member) const {
  return {excess(member), tie_break(member, members_[member].held), member};
}

Loads::Rank Loads::domain_rank(std::uint32_t domain) const {
  const Group& group = domains_[domain];
  return {static_cast<double>(group.held) - group.target, tie_break(domain, group.held), domain};
}

}  // namespace shoal::coding
