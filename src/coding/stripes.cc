// Only a change of owner costs traffic: every step changes every chunk, so rows are made anew
// wherever they lie. Hence the owners are placed first, like chunks without mirrors, and the
// stripes follow from the owners alone, which is why planning a result again changes nothing.
#include "coding/stripes.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <queue>
#include <set>
#include <tuple>
#include <utility>

#include "coding/domains.h"
#include "coding/stripe_shape.h"

namespace shoal::coding {
namespace {

using Sizes = std::span<const std::uint64_t>;
using Owners = std::vector<std::optional<std::uint32_t>>;
using DomainOf = std::span<const std::uint32_t>;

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

// The chunks of one domain that are in no stripe yet.
struct Pile {
  std::vector<std::uint32_t> chunks;  // the largest last
  std::uint64_t bytes = 0;
};

// Each stripe takes the top chunk of k piles: of those whose top is largest, to within a factor of
// two, the piles with most bytes left. A pile that is left over would make stripes of one chunk.
std::vector<Stripe> group(Sizes sizes, const Owners& owners, DomainOf domain_of, unsigned k) {
  std::vector<Pile> piles(domain_of.size());
  for (std::uint32_t chunk = 0; chunk < sizes.size(); ++chunk) {
    const std::optional<std::uint32_t> owner = owners[chunk];
    if (!owner) continue;
    piles[domain_of[*owner]].chunks.push_back(chunk);
    piles[domain_of[*owner]].bytes += sizes[chunk];
  }
  std::priority_queue<std::tuple<unsigned, std::uint64_t, std::uint32_t>> ranked;
  const auto rank = [&](std::uint32_t domain) {
    const Pile& pile = piles[domain];
    if (pile.chunks.empty()) return;
    ranked.emplace(std::bit_width(sizes[pile.chunks.back()] - 1), pile.bytes, domain);
  };
  for (std::uint32_t domain = 0; domain < piles.size(); ++domain) {
    std::ranges::sort(piles[domain].chunks, {},
                      [&](std::uint32_t chunk) { return std::pair(sizes[chunk], chunk); });
    rank(domain);
  }

  std::vector<Stripe> stripes;
  std::vector<std::uint32_t> taken;
  while (!ranked.empty()) {
    for (taken.clear(); taken.size() < k && !ranked.empty(); ranked.pop()) {
      taken.push_back(std::get<2>(ranked.top()));
    }
    std::vector<std::uint32_t>& chunks = stripes.emplace_back().chunks;
    chunks.reserve(taken.size());
    for (const std::uint32_t domain : taken) {
      chunks.push_back(piles[domain].chunks.back());
      piles[domain].chunks.pop_back();
      piles[domain].bytes -= sizes[chunks.back()];
      rank(domain);
    }
    std::ranges::sort(chunks);
  }
  return stripes;
}

// Gives each row to the neediest member of the neediest domain that its stripe has not used.
class RowPlacer {
 public:
  // `excess` is what each candidate owns less what it should hold.
  RowPlacer(std::span<const std::uint32_t> stayers, DomainOf domain_of,
            std::span<const double> excess)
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

  std::uint32_t add_row(std::uint64_t length, std::span<const std::uint32_t> used_domains) {
    const auto domain = std::ranges::find_if(domains_, [&](const Ranking::value_type& entry) {
      return std::ranges::find(used_domains, entry.second) == used_domains.end();
    });
    Ranking& members = members_[charge(domains_, domain, length)];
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
  std::vector<Stripe> stripes = group(sizes, owners, domain_of, shape.chunks);

  const double bytes = std::accumulate(sizes.begin(), sizes.end(), 0.0);
  std::vector<double> excess;
  excess.reserve(candidates.size());
  for (const double part : shape.held) excess.push_back(-part * bytes);
  for (std::size_t chunk = 0; chunk < sizes.size(); ++chunk) {
    if (const auto owner = owners[chunk]) excess[*owner] += static_cast<double>(sizes[chunk]);
  }

  RowPlacer rows(staying(candidates), domain_of, excess);
  std::vector<std::uint32_t> used;
  for (Stripe& stripe : stripes) {
    std::uint64_t length = 0;
    used.clear();
    for (const std::uint32_t chunk : stripe.chunks) {
      length = std::max(length, sizes[chunk]);
      if (const auto owner = owners[chunk]) used.push_back(domain_of[*owner]);
    }
    while (stripe.parity.size() < shape.rows) {
      stripe.parity.push_back(rows.add_row(length, used));
      used.push_back(domain_of[stripe.parity.back()]);
    }
  }
  return {.owners = std::move(owners), .stripes = std::move(stripes)};
}

}  // namespace shoal::coding
