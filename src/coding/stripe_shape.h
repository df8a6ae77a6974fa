// How wide the stripes are, and how much each candidate should hold of them. Pure.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "coding/placement.h"

namespace shoal::coding {

struct StripeShape {
  unsigned chunks = 1;  // k, in a full stripe
  unsigned rows = 0;
  // For each candidate, as parts of the size of all chunks. Both are 0 for one that leaves.
  std::vector<double> held;  // chunks and rows
  std::vector<double> owned;
};

// A domain holds at most one part of each stripe, which is 1/k of the state. So wide stripes, which
// need the least parity, push bytes from large domains onto small ones. This takes the k that
// leaves the fullest candidate emptiest, and the largest of those that do equally well.
// There is at least one candidate, and `domain_of` is from number_domains().
StripeShape shape_stripes(std::span<const Candidate> candidates,
                          std::span<const std::uint32_t> domain_of, unsigned redundancy);

}  // namespace shoal::coding
