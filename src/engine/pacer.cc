#include "engine/pacer.h"

#include <algorithm>

namespace shoal::engine {
namespace {

using wire::Sync;

bool has_samples_in(const Lap& lap, sync::Interval batch) {
  return std::ranges::any_of(
      lap.runners, [&](const Lap::Runner& runner) { return runner.has_samples_in(batch); });
}

// Turns that were not steps. Each cut an epoch or a loop short.
std::uint64_t cuts_of(const wire::LedgerT& ledger) { return ledger.turn - ledger.step; }

}  // namespace

Pacer::Pacer(Office& office, Board& board, Laps& laps, const Keeper& keeper)
    : office_(office),
      board_(board),
      laps_(laps),
      keeper_(keeper),
      grouper_(office),
      planner_(office, laps, grouper_) {}

// With nothing held, as when all is frozen, there would be nothing to lend.
bool Pacer::laps_may_start() const {
  return keeper_.in_place() && !needs_lead_ && office_.model_bytes() > 0;
}

bool Pacer::has_lead() const {
  if (!is_leaderless(office_.charter.sync) || board_.is_open() || !laps_may_start()) return true;
  const auto trains = [](const Peer& peer) { return peer.is_worker() && !peer.leaving(); };
  return std::ranges::count_if(office_.peers, trains) < 2;
}

bool Pacer::is_overdue(const Lap& lap) const {
  if (!lap.borrowed_at || lap.gathered_at) return false;
  const Time due = *lap.borrowed_at + lap.allowance;
  if (due > office_.now()) office_.context.host.wake_at(due);
  return due <= office_.now();
}

void Pacer::review(const wire::EnterT* epoch) {
  needs_lead_ |= laps_.met_new_parameter();
  if (laps_.all().empty()) return;
  const wire::LedgerT& ledger = office_.ledger;
  const Sync mode = office_.charter.sync;
  const bool none_counts = epoch == nullptr || (is_leaderless(mode) && has_lead());
  const sync::Interval open =
      none_counts ? sync::Interval{} : batch_of(*epoch, Course(*epoch, ledger).open());
  laps_.drop_if([&](const Lap& lap) {
    if (none_counts || lap.placement != office_.placement_serial || lap.cuts != cuts_of(ledger)) {
      return true;
    }
    if (is_overdue(lap)) {
      planner_.on_overdue(lap);
      return true;
    }
    // The lead never waits.
    return mode == Sync::Community && (ledger.step - lap.step > office_.charter.staleness ||
                                       (!lap.is_ready() && has_samples_in(lap, open)));
  });
}

Course Pacer::course_of(const wire::EnterT& epoch) const {
  Course course(epoch, office_.ledger);
  for (const auto& [id, lap] : laps_.all()) {
    for (const Lap::Runner& runner : lap.runners) {
      for (const sync::Interval samples : runner.samples) course.reserve(samples);
    }
  }
  return course;
}

// Those who trail or sit out are taken only when there is no one else.
void Pacer::plan_lead(const wire::EnterT& epoch, std::vector<std::size_t> present) {
  review(&epoch);
  if (!has_lead()) return;
  grouper_.open(batch_of(epoch, 0).size());
  std::erase_if(present, [&](std::size_t peer) { return laps_.occupies(office_.peers[peer]); });
  const auto stands_back = [&](std::size_t index) {
    const Peer& peer = office_.peers[index];
    return peer.sits_out || peer.community != sync::kLead ||
           (peer.remote && is_leaderless(office_.charter.sync));
  };
  if (!std::ranges::all_of(present, stands_back)) std::erase_if(present, stands_back);
  board_.plan(course_of(epoch), present);
}

// A worker's laps are few, since each holds a copy of the model.
bool Pacer::is_free(std::size_t peer) const {
  const std::size_t most = office_.charter.sync == Sync::Stale ? kNoLimit : 2;
  return !laps_.occupies(office_.peers[peer]) && laps_.count_of(peer) < most;
}

void Pacer::start_laps(const wire::EnterT& epoch, const std::vector<std::size_t>& present,
                       const std::vector<std::size_t>& asking) {
  const bool alone = !has_lead();
  if (asking.empty() || !(alone || grouper_.is_split()) || !laps_may_start()) return;
  Course course = course_of(epoch);
  if (alone) {
    for (const std::size_t peer : asking) {
      if (is_free(peer)) start(planner_.plan_alone(course, peer));
    }
    return;
  }
  for (std::vector<std::size_t>& peers : grouper_.trailing_among(present)) {
    const auto can_begin = [&](std::size_t peer) {
      return std::ranges::binary_search(asking, peer) && is_free(peer);
    };
    if (std::ranges::all_of(peers, can_begin)) start(planner_.plan_trailing(course, peers));
  }
}

void Pacer::start(std::optional<Lap> lap) {
  if (!lap) return;
  lap->cuts = cuts_of(office_.ledger);
  lap->lenders = keeper_.owners();
  laps_.start(std::move(*lap));
}

bool Pacer::lend(const Peer& peer, const wire::AnswerT& answer) {
  if (!peer.remote || !runs_laps(office_.charter.sync) || !laps_may_start()) return false;
  laps_.lend(peer, answer, keeper_.owners());
  return true;
}

// Without a lead, none unless they complete a batch.
std::vector<const Lap*> Pacer::laps_to_fold(const Course& course) const {
  const Sync mode = office_.charter.sync;
  std::vector<const Lap*> chosen;
  for (const auto& [id, lap] : laps_.all()) {
    if (mode == Sync::Stale ? has_samples_in(lap, course.batch(course.open())) : lap.is_ready()) {
      chosen.push_back(&lap);
    }
  }
  if (mode == Sync::Async && chosen.size() > 1) chosen.resize(1);
  if (mode == Sync::Stale &&
      !(course.left_of(course.open()).empty() && std::ranges::all_of(chosen, &Lap::is_ready))) {
    chosen.clear();
  }
  return chosen;
}

bool Pacer::is_covered(const wire::EnterT& epoch) {
  review(&epoch);
  const Course course = course_of(epoch);
  return has_lead() ? board_.try_to_cover(course) : !laps_to_fold(course).empty();
}

const std::vector<SealedShare>& Pacer::close_step(const wire::EnterT& epoch) {
  step_ = board_.take_cover();
  for (const Lap* lap : laps_to_fold(course_of(epoch))) laps_.append_shares(*lap, step_);
  std::ranges::stable_sort(step_, {}, &SealedShare::staleness);
  // As in GeePS, bounded staleness alone weights no share down.
  if (office_.charter.sync != Sync::Stale) {
    for (SealedShare& share : step_) share.discount = 1 / (1.0 + share.staleness);
  }
  // A share brings its buffers whole, so a slow worker's would set them back.
  const std::uint64_t freshest = office_.ledger.step - step_.front().staleness;
  buffers_step_ = std::max(buffers_step_, freshest);
  if (freshest < buffers_step_) {
    for (SealedShare& share : step_) share.sealed.buffers.clear();
  }
  grouper_.on_covered();
  return step_;
}

void Pacer::on_commit(const wire::EnterT& epoch) {
  const auto is_folded = [&](const Lap& lap) {
    const auto is_its = [&](const SealedShare& share) { return share.sealed.lap == lap.id; };
    if (std::ranges::none_of(step_, is_its)) return false;
    planner_.on_folded(lap);
    return true;
  };
  laps_.drop_if(is_folded, !office_.ledger.skipped);
  step_.clear();
  needs_lead_ = false;
  grouper_.on_commit(batch_of(epoch, 0).size());
}

}  // namespace shoal::engine
