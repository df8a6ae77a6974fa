// What the keeper tells the store: who holds how much, and how many losses the state survives.
#include <algorithm>
#include <bit>

#include "coding/domains.h"
#include "engine/keeper.h"
#include "engine/replicas.h"

namespace shoal::engine {

std::uint64_t Keeper::count_slots() const {
  std::uint64_t count = 0;
  for (const wire::ParameterMarkT& mark : office_.ledger.parameters)
    count += std::popcount(mark.slots);
  return count;
}

// Where the optimizer runs in the workers: those whose loss would leave nothing to go on from.
coding::Holders Keeper::replica_holders() const {
  coding::Holders holders;
  if (!office_.charter.replicated) return holders;
  for (const Peer& peer : office_.peers) {
    if (is_up_to_date(office_, peer)) holders.push_back(office_.index_of(peer));
  }
  return holders;
}

void Keeper::report_health() {
  reported_slots_ = count_slots();
  const coding::Domain domain =
      coding::failure_domain(candidates_, office_.context.view.redundancy);
  wire::HealthT health;
  health.domain = coding::name_of(domain);
  health.parity = office_.ledger.parity;
  health.home = office_.context.view.home;
  health.redundancy = office_.context.view.redundancy;
  health.sync = office_.charter.sync;
  health.staleness = office_.charter.staleness;
  health.spare_losses = health.parity
                            ? stripes_.spare_losses(coding::number_domains(candidates_, domain))
                            : coding::spare_losses(current_, candidates_, domain);
  if (office_.charter.replicated) {
    reported_replicas_ = replica_holders();
    health.spare_losses = std::min(
        health.spare_losses, coding::spare_losses({&reported_replicas_, 1}, candidates_, domain));
  }
  reported_communities_.clear();
  const bool each_alone =
      is_leaderless(health.sync) && std::ranges::count_if(office_.peers, &Peer::is_worker) > 1;
  for (const Peer& peer : office_.peers) {
    const std::uint32_t community = each_alone ? peer.community_of_laps() : peer.community;
    health.holdings.push_back({{}, peer.info.id, 0, peer.link_speed, peer.sits_out, community});
    reported_communities_.push_back(peer.community);
  }
  for (std::uint32_t chunk = 0; chunk < current_.size(); ++chunk) {
    for (const auto peer : current_[chunk]) health.holdings[peer].bytes += bytes_of(chunk);
  }
  for (const StripeKeeper::HeldRow& held : stripes_.rows()) {
    std::uint64_t longest = 0;
    for (const std::uint32_t chunk : held.row.chunks) longest = std::max(longest, bytes_of(chunk));
    health.holdings[held.peer].bytes += longest;
  }
  office_.context.send(MemberId::Store, std::move(health));
}

}  // namespace shoal::engine
