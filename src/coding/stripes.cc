// Only a change of owner costs traffic: every step changes every chunk, so rows are made anew
// wherever they lie. Hence the owners are placed first, like chunks without mirrors, and the
// stripes follow from the owners alone, which is why planning a result again changes nothing.
#include "coding/stripes.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>
#include <set>
#include <utility>

#include "coding/domains.h"
#include "coding/stripe_shape.h"

namespace shoal::coding {
namespace {

using Sizes = std::span<const std::uint64_t>;
using Owners = std::vector<std::optional<std::uint32_t>>;
using DomainOf = std::span<const std::uint32_t>;
using Domains = std::vector<std::uint32_t>;

template <class RankedDomains>
auto first_outside(RankedDomains& ranked, const Domains& used) {
  return std::ranges::find_if(
      ranked, [&](const auto& entry) { return std::ranges::count(used, entry.second) == 0; });
}

Owners place_owners(Sizes sizes, std::span<const Holders> current,
                    std::span<const Candidate> candidates, const StripeShape& shape) {
  std::vector<Candidate> owning(candidates.begin(), candidates.end());
  for (std::size_t i = 0; i < owning.size(); ++i) owning[i].capacity = shape.owned[i];
  Owners owners;
  owners.reserve(sizes.size());
  for (const Holders& holders : place(sizes, current, owning, 0)) {
    owners.push_back(holders.empty() ? std::nullopt : std::optional(holders.front()));
  }
  return owners;
}

// The chunks that are in no stripe yet, in a pile for each domain with the largest on top. The best
// pile has the largest top, to within a factor of two, and then the most bytes left, since a pile
// that is left over would make stripes of one chunk.
class Piles {
 public:
  Piles(Sizes sizes, const Owners& owners, DomainOf domain_of)
      : sizes_(sizes), piles_(domain_of.size()) {
    for (std::uint32_t chunk = 0; chunk < sizes.size(); ++chunk) {
      const std::optional<std::uint32_t> owner = owners[chunk];
      if (!owner) continue;
      piles_[domain_of[*owner]].chunks.push_back(chunk);
      piles_[domain_of[*owner]].bytes += sizes[chunk];
    }
    for (std::uint32_t domain = 0; domain < piles_.size(); ++domain) {
      std::ranges::sort(piles_[domain].chunks, {},
                        [&](std::uint32_t chunk) { return std::pair(sizes[chunk], chunk); });
      rank(domain);
    }
  }

  // Takes the top of the best pile outside `used`, and adds its domain to them.
  std::optional<std::uint32_t> take(Domains& used) {
    const auto best = first_outside(ranked_, used);
    if (best == ranked_.end()) return std::nullopt;
    used.push_back(best->second);
    ranked_.erase(best);
    Pile& pile = piles_[used.back()];
    const std::uint32_t chunk = pile.chunks.back();
    pile.chunks.pop_back();
    pile.bytes -= sizes_[chunk];
    rank(used.back());
    return chunk;
  }

 private:
  struct Pile {
    std::vector<std::uint32_t> chunks;
    std::uint64_t bytes = 0;
  };
  using Merit = std::pair<unsigned, std::uint64_t>;

  void rank(std::uint32_t domain) {
    const Pile& pile = piles_[domain];
    if (pile.chunks.empty()) return;
    ranked_.emplace(Merit(std::bit_width(sizes_[pile.chunks.back()] - 1), pile.bytes), domain);
  }

  Sizes sizes_;
  std::vector<Pile> piles_;
  std::set<std::pair<Merit, std::uint32_t>, std::greater<>> ranked_;
};

// Gives each row to the neediest member of the neediest domain that its stripe has not used.
class Rows {
 public:
  // `excess` is what each candidate owns less what it should hold.
  Rows(std::span<const std::uint32_t> stayers, DomainOf domain_of, std::span<const double> excess)
      : members_(domain_of.size()) {
    std::vector<double> of_domain(domain_of.size());
    for (const std::uint32_t member : stayers) {
      members_[domain_of[member]].emplace(excess[member], member);
      of_domain[domain_of[member]] += excess[member];
    }
    for (const std::uint32_t member : stayers) {
      domains_.emplace(of_domain[domain_of[member]], domain_of[member]);
    }
  }

  // Returns the row's holder, and adds its domain to `used`.
  std::uint32_t add(std::uint64_t length, Domains& used) {
    used.push_back(charge(domains_, first_outside(domains_, used), length));
    Ranking& members = members_[used.back()];
    return charge(members, members.begin(), length);
  }

 private:
  using Ranking = std::set<std::pair<double, std::uint32_t>>;  // excess, index

  static std::uint32_t charge(Ranking& ranking, Ranking::iterator entry, std::uint64_t length) {
    auto node = ranking.extract(entry);
    node.value().first += static_cast<double>(length);
    return ranking.insert(std::move(node)).position->second;
  }

  Ranking domains_;
  std::vector<Ranking> members_;  // of each domain
};

}  // namespace

Striping plan_stripes(Sizes sizes, std::span<const Holders> current,
                      std::span<const Candidate> candidates, unsigned redundancy) {
  if (candidates.empty()) return {.owners = Owners(sizes.size()), .stripes = {}};
  const auto domain_of = number_domains(candidates, failure_domain(candidates, redundancy));
  const StripeShape shape = shape_stripes(candidates, domain_of, redundancy);
  Owners owners = place_owners(sizes, current, candidates, shape);

  const double bytes = std::accumulate(sizes.begin(), sizes.end(), 0.0);
  std::vector<double> excess;
  excess.reserve(candidates.size());
  for (const double part : shape.held) excess.push_back(-part * bytes);
  for (std::size_t chunk = 0; chunk < sizes.size(); ++chunk) {
    if (const auto owner = owners[chunk]) excess[*owner] += static_cast<double>(sizes[chunk]);
  }

  // Rows are placed before the stripe is filled. Otherwise two domains that both need a part of
  // every stripe would run out of chunks together, and then compete for the same rows.
  Piles piles(sizes, owners, domain_of);
  Rows rows(staying(candidates), domain_of, excess);
  std::vector<Stripe> stripes;
  for (Domains used; const auto first = piles.take(used); used.clear()) {
    Stripe& stripe = stripes.emplace_back(Stripe{.chunks = {*first}, .parity = {}});
    while (stripe.parity.size() < shape.rows)
      stripe.parity.push_back(rows.add(sizes[*first], used));
    while (stripe.chunks.size() < shape.chunks) {
      const auto chunk = piles.take(used);
      if (!chunk) break;
      stripe.chunks.push_back(*chunk);
    }
    std::ranges::sort(stripe.chunks);
  }
  return {.owners = std::move(owners), .stripes = std::move(stripes)};
}

}  // namespace shoal::coding
