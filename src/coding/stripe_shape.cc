#include "coding/stripe_shape.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "coding/domains.h"
#include "coding/erasure.h"
#include "coding/stripes.h"

namespace shoal::coding {
namespace {

using Parts = std::vector<double>;

constexpr double kRounding = 1e-6;

double sum(const Parts& parts) { return std::accumulate(parts.begin(), parts.end(), 0.0); }

// Divides `total` by weight, except that nobody gets more than its limit.
Parts divide(double total, const Parts& weights, const Parts& limits) {
  std::vector<std::size_t> order;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (weights[i] > 0) order.push_back(i);
  }
  std::sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) {
    return std::pair(limits[a] / weights[a], a) > std::pair(limits[b] / weights[b], b);
  });
  Parts weight_up_to;
  weight_up_to.reserve(order.size());
  double weight = 0;
  for (const std::size_t i : order) weight_up_to.push_back(weight += weights[i]);

  Parts parts(weights.size());
  for (std::size_t rank = order.size(); rank-- > 0;) {
    const std::size_t i = order[rank];
    parts[i] = std::min(limits[i], total * (weights[i] / weight_up_to[rank]));
    total -= parts[i];
  }
  return parts;
}

// Reliable candidates own only what the others have no room for, and so fill up with parity.
Parts divide_chunks(std::span<const Candidate> candidates, const Parts& capacities,
                    const Parts& held) {
  Parts of_reliable(capacities.size());
  Parts of_others(capacities.size());
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    (candidates[i].reliable ? of_reliable : of_others)[i] = capacities[i];
  }
  Parts owned = divide(1, of_others, held);
  const Parts rest = divide(std::max(0.0, 1 - sum(owned)), of_reliable, held);
  for (std::size_t i = 0; i < owned.size(); ++i) owned[i] += rest[i];
  return owned;
}

}  // namespace

StripeShape shape_stripes(std::span<const Candidate> candidates,
                          std::span<const std::uint32_t> domain_of, unsigned redundancy) {
  Parts capacities(candidates.size());
  Parts domain_capacities(candidates.size());
  unsigned domains = 0;
  for (const std::uint32_t member : staying(candidates)) {
    capacities[member] = std::max(kLeastCapacity, candidates[member].capacity);
    if (domain_capacities[domain_of[member]] == 0) ++domains;
    domain_capacities[domain_of[member]] += capacities[member];
  }

  StripeShape shape;
  shape.rows = std::min({redundancy, kMostRows, domains - 1});
  Parts fullness;  // of each domain: what it holds for each unit of its capacity
  double least_fullest = std::numeric_limits<double>::infinity();
  for (unsigned k = std::min(kMostStripeChunks, domains - shape.rows); k > 0; --k) {
    Parts tried = divide(static_cast<double>(k + shape.rows) / k, domain_capacities,
                         Parts(candidates.size(), 1.0 / k));
    for (std::size_t domain = 0; domain < tried.size(); ++domain) {
      if (tried[domain] > 0) tried[domain] /= domain_capacities[domain];
    }
    const double fullest = *std::max_element(tried.begin(), tried.end());
    if (fullest * (1 + kRounding) >= least_fullest) continue;
    least_fullest = fullest;
    fullness = std::move(tried);
    shape.chunks = k;
  }

  for (std::size_t member = 0; member < candidates.size(); ++member) {
    shape.held.push_back(capacities[member] * fullness[domain_of[member]]);
  }
  shape.owned = divide_chunks(candidates, capacities, shape.held);
  return shape;
}

}  // namespace shoal::coding
