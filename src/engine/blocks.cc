#include "engine/blocks.h"

#include <algorithm>
#include <cmath>

#include "sync/blocks.h"

namespace shoal::engine {
namespace {

// Douillard et al., "DiLoCo", 2023.
constexpr double kDilocoRate = 0.7;
constexpr double kDilocoMomentum = 0.9;
// With a momentum of 0 the servers would keep the old one, for a later block to apply.
constexpr double kLeastMomentum = 1e-20;

wire::GroupT outer_rule(wire::BlockRule kind, std::span<const std::uint64_t> steps,
                        std::uint64_t merges) {
  const bool diloco = kind == wire::BlockRule::Diloco;
  wire::GroupT rule;
  rule.rule = wire::Rule::Sgd;
  rule.lr = diloco ? kDilocoRate : 1;
  rule.momentum =
      diloco ? kDilocoMomentum : std::max(sync::block_momentum(steps, merges), kLeastMomentum);
  rule.nesterov = true;
  return rule;
}

}  // namespace

void record_block(const wire::CharterT& charter, std::span<const SealedShare> cover,
                  wire::LedgerT& ledger) {
  std::uint64_t steps = 0;
  for (const SealedShare& share : cover) steps += share.sealed.stretch.batches();
  ledger.extra_steps += steps - 1;
  ledger.batch += steps - 1;
  ledger.block_decay = std::pow(charter.ema_decay, static_cast<double>(steps));
}

Blocks::Blocks(Office& office) : office_(office), stints_(office), latest_(office.peers.size()) {
  const bool by_site =
      std::ranges::any_of(office.peers, [](const Peer& peer) { return !peer.info.site.empty(); });
  std::map<std::string, std::size_t> firsts;
  for (const Peer& peer : office.peers) {
    const std::string& name = by_site ? peer.info.site : peer.info.host;
    team_of_.push_back(firsts.try_emplace(name, office.index_of(peer)).first->second);
  }
}

void Blocks::on_progress(Peer& peer, const wire::ProgressT& progress) {
  if (!std::isfinite(progress.batch_seconds) || progress.batch_seconds < 0) {
    throw Error("a batch cannot take {} s", progress.batch_seconds);
  }
  stints_.on_progress(peer, progress);
  latest_[office_.index_of(peer)] = progress;
}

std::vector<SealedShare> Blocks::review(const std::vector<std::size_t>& trainers) {
  if (std::exchange(turn_, office_.ledger.turn) != office_.ledger.turn) {
    lots_.clear();
    block_end_ = 0;
  }
  stints_.watch();
  muster(trainers);
  std::erase_if(lots_, [&](const auto& lot) { return !squads_.contains(lot.first); });
  if (office_.stopped() || !lots_.empty() || !stints_.running().empty()) return {};
  return close(cover_so_far());
}

void Blocks::muster(const std::vector<std::size_t>& trainers) {
  squads_.clear();
  for (const std::size_t index : trainers) {
    const Peer& peer = office_.peers[index];
    if (!asks(peer) && !stints_.is_busy(index) && !is_expected(peer)) continue;
    Squad& squad = squads_[team_of_[index]];
    squad.peers.push_back(index);
    squad.ready &= asks(peer);
  }
  for (const Stint& stint : stints_.running()) {
    const auto squad = squads_.find(team_of_[stint.hands.front().peer]);
    if (squad == squads_.end()) continue;
    squad->second.ready = false;
    squad->second.busy_seconds = static_cast<double>(stint.batches_left()) * batch_seconds(stint);
  }
}

bool Blocks::asks(const Peer& peer) const {
  return peer.request.ask == wire::Ask::Share && peer.request.epoch == office_.ledger.epoch &&
         peer.request.loop == office_.ledger.loops_ended;
}

// Whoever is left out misses a whole block, so a script gets time for what it does between two.
bool Blocks::is_expected(const Peer& peer) const {
  if (peer.request.ask == wire::Ask::EpochEnd || peer.expected_until == Time{}) return false;
  if (peer.waiting()) return true;
  const Time until =
      std::max(peer.expected_until, peer.active_at + office_.longest_crossing() + kTeamPatience);
  if (until > office_.now()) office_.context.host.wake_at(until);
  return until > office_.now();
}

// Of the block's batches, by the sealed stints and then the running ones.
sync::Cover Blocks::cover_so_far() {
  std::vector<sync::Interval> parts;
  const auto add = [&](const wire::Stretch& stretch) {
    parts.push_back(batches_of(stretch));
    block_end_ = std::max({block_end_, stretch.block_end(), parts.back().end});
    if (stretch.first() < office_.ledger.batch || parts.back().end <= stretch.first()) {
      throw Error("a worker has a stint that is not in the open block");
    }
  };
  for (const SealedShare& share : stints_.sealed()) add(share.sealed.stretch);
  for (const Stint& stint : stints_.running()) add(stint.terms.stretch);
  if (block_end_ <= office_.ledger.batch) return {};
  return sync::best_cover({office_.ledger.batch, block_end_}, parts);
}

// When every script has broken out, nobody will fill a hole, and what follows it cannot count.
std::vector<SealedShare> Blocks::close(const sync::Cover& cover) {
  const std::uint64_t end = cover.gaps.empty() ? block_end_ : cover.gaps.front().begin;
  const bool has_hole = !cover.gaps.empty() && cover.gaps.front().end < block_end_;
  if (cover.chosen.empty() || end == office_.ledger.batch || (has_hole && !squads_.empty())) {
    return {};
  }
  std::vector<SealedShare> shares;
  std::vector<std::uint64_t> steps;
  for (const std::size_t index : cover.chosen) {
    SealedShare& share = stints_.sealed()[index];
    if (share.sealed.stretch.first() >= end) break;
    steps.push_back(share.sealed.stretch.batches());
    shares.push_back(std::move(share));
  }
  stints_.sealed().clear();
  const wire::GroupT rule = outer_rule(office_.charter.block_rule, steps, office_.ledger.step);
  for (SealedShare& share : shares) {
    share.sealed.weight = share.sealed.unit = static_cast<double>(share.sealed.stretch.batches());
    share.sealed.groups = {rule};
    share.sealed.touched_groups.assign(share.sealed.touched.size(), 0);
  }
  return shares;
}

}  // namespace shoal::engine
