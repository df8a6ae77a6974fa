#include "coding/domains.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string_view>
#include <utility>

namespace shoal::coding {
namespace {

std::size_t count_spanned(std::span<const std::uint32_t> members,
                          std::span<const std::uint32_t> domain_of) {
  std::set<std::uint32_t> spanned;
  for (const std::uint32_t member : members) spanned.insert(domain_of[member]);
  return spanned.size();
}

}  // namespace

std::vector<std::uint32_t> number_domains(std::span<const Candidate> candidates, Domain domain) {
  std::map<std::pair<std::string_view, std::string_view>, std::uint32_t> shared;
  std::vector<std::uint32_t> numbers;
  std::uint32_t next = 0;
  for (const Candidate& candidate : candidates) {
    if (domain == Domain::Process || (domain == Domain::Gpu && candidate.gpu.empty())) {
      numbers.push_back(next++);
      continue;
    }
    const std::string_view gpu = domain == Domain::Gpu ? candidate.gpu : std::string_view();
    const auto [entry, is_new] = shared.try_emplace({candidate.host, gpu}, next);
    if (is_new) ++next;
    numbers.push_back(entry->second);
  }
  return numbers;
}

std::vector<std::uint32_t> staying(std::span<const Candidate> candidates) {
  const bool all_leave = std::all_of(candidates.begin(), candidates.end(),
                                     [](const Candidate& candidate) { return candidate.leaving; });
  std::vector<std::uint32_t> members;
  for (std::uint32_t i = 0; i < candidates.size(); ++i) {
    if (all_leave || !candidates[i].leaving) members.push_back(i);
  }
  return members;
}

const char* name_of(Domain domain) {
  if (domain == Domain::Host) return "host";
  return domain == Domain::Gpu ? "gpu" : "process";
}

Domain failure_domain(std::span<const Candidate> candidates, unsigned redundancy) {
  const std::vector<std::uint32_t> members = staying(candidates);
  const auto has_enough = [&](Domain domain) {
    return count_spanned(members, number_domains(candidates, domain)) > redundancy;
  };
  if (has_enough(Domain::Host)) return Domain::Host;
  const bool any_gpu = std::any_of(members.begin(), members.end(), [&](std::uint32_t member) {
    return !candidates[member].gpu.empty();
  });
  return any_gpu && has_enough(Domain::Gpu) ? Domain::Gpu : Domain::Process;
}

unsigned spare_losses(std::span<const Holders> placement, std::span<const Candidate> candidates,
                      Domain domain) {
  const std::vector<std::uint32_t> domain_of = number_domains(candidates, domain);
  std::optional<std::size_t> fewest;
  for (const Holders& holders : placement) {
    if (holders.empty()) continue;
    const std::size_t spanned = count_spanned(holders, domain_of);
    fewest = std::min(spanned, fewest.value_or(spanned));
  }
  return static_cast<unsigned>(fewest.value_or(1) - 1);
}

}  // namespace shoal::coding
