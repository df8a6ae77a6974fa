// Decides which members hold which chunks. Pure.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace shoal::coding {

// A member that may hold chunks.
struct Candidate {
  std::string host;
  std::string gpu;        // shared by the slices of one GPU; empty where there is none
  double capacity = 1;    // its part of the state, relative to the others'
  bool leaving = false;   // gives up all it holds, unless everybody is leaving
  bool reliable = false;  // trains nothing, so it is the last to fail and has time for parity
};

enum class Domain : std::uint8_t { Host, Gpu, Process };

const char* name_of(Domain domain);

// The widest kind of failure domain of which those who stay span at least `redundancy` + 1.
Domain failure_domain(std::span<const Candidate> candidates, unsigned redundancy);

// Indices of the candidates that hold a chunk: its owner, then its mirrors.
using Holders = std::vector<std::uint32_t>;

// Where the chunks should be. Each gets `redundancy` + 1 holders in different failure domains, or
// as many as there are domains. Bytes held, and bytes owned, follow capacity. Few chunks move from
// `current` (where an empty entry is a new chunk), and none if `current` is itself a result for
// the same candidates. A chunk of size 0 is not in use and gets no holder.
std::vector<Holders> place(std::span<const std::uint64_t> sizes, std::span<const Holders> current,
                           std::span<const Candidate> candidates, unsigned redundancy);

// How many domains of that kind can be lost at once without losing a chunk that has holders.
// 0 if none has.
unsigned spare_losses(std::span<const Holders> placement, std::span<const Candidate> candidates,
                      Domain domain);

}  // namespace shoal::coding
