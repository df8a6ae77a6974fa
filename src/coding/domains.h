// Groups the candidates that fail together. Pure.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "coding/placement.h"

namespace shoal::coding {

// A member without capacity still has to hold chunks when its domain is needed.
inline constexpr double kLeastCapacity = 1e-9;

// The domain of each candidate, numbered from 0 in the order of first appearance. A candidate
// without a GPU outlives the loss of any GPU, so among GPUs it is a domain of its own.
std::vector<std::uint32_t> number_domains(std::span<const Candidate> candidates, Domain domain);

// Indices of the candidates that are not leaving, or of all if everybody is.
std::vector<std::uint32_t> staying(std::span<const Candidate> candidates);

}  // namespace shoal::coding
