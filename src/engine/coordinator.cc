#include "engine/coordinator.h"

#include <algorithm>

#include "engine/decision.h"
#include "engine/replicas.h"

namespace shoal::engine {

using wire::Body;
using wire::Outcome;

Coordinator::Coordinator(Context& context)
    : office_(context),
      surveyor_(office_),
      keeper_(office_),
      board_(office_),
      laps_(office_),
      pacer_(office_, board_, laps_, keeper_),
      blocks_(office_),
      desk_(office_, board_, laps_, pacer_, blocks_),
      founder_(office_, keeper_),
      committer_(office_),
      reporter_(office_, keeper_) {}

void Coordinator::on_message(Message& message) {
  wire::BodyUnion& body = message.body;
  if (body.type == Body::Done) {
    if (office_.pins == 0) throw Error("no order was open");
    --office_.pins;
    return;
  }
  if (message.from == MemberId::Store) {
    if (body.type == Body::SnapshotDue) reporter_.on_snapshot_due();
    return;
  }
  Peer& peer = *office_.find(message.from);
  switch (body.type) {
    case Body::Enter:
      peer.entered = std::move(*body.AsEnter());
      return;
    case Body::Request:
      if (body.AsRequest()->ask == wire::Ask::Start && !body.AsRequest()->charter) {
        throw Error("it brings no charter");
      }
      return desk_.on_request(peer, std::move(*body.AsRequest()));
    case Body::Sealed:
      if (body.AsSealed()->lap != ShareId::None) {
        return laps_.on_sealed(peer, std::move(*body.AsSealed()));
      }
      if (body.AsSealed()->stretch.batches() > 0) {
        return blocks_.on_sealed(peer, std::move(*body.AsSealed()));
      }
      return board_.on_sealed(peer, std::move(*body.AsSealed()));
    case Body::Progress:
      return blocks_.on_progress(peer, *body.AsProgress());
    case Body::LapNews:
      return laps_.on_news(peer, *body.AsLapNews());
    case Body::Report:
      return on_report(peer, std::move(*body.AsReport()));
    case Body::Leaving:
      peer.signalled = true;
      return;
    case Body::Advanced:
      return keeper_.on_advanced();
    case Body::Prepared:
      return committer_.on_prepared(*body.AsPrepared());
    case Body::Merged:
      return committer_.on_merged(std::move(*body.AsMerged()));
    case Body::Probed:
      return surveyor_.on_probed(peer, body.AsProbed()->speed);
    default:
      throw Error("it is not one for the coordinator");
  }
}

void Coordinator::on_report(Peer& peer, wire::ReportT report) {
  if (report.ledger && !report.charter) throw Error("its ledger has no charter");
  peer.signalled |= report.leaving;
  peer.running_once = report.running_once;
  // Its request looks like that of a script that said it would be away.
  if (report.in_piece) peer.expected_until = std::max(peer.expected_until, office_.now());
  if (report.running.id() != ShareId::None) board_.on_running(peer, report.running);
  peer.report = std::move(report);
}

void Coordinator::advance() {
  if (concluded_) return;
  try {
    run();
  } catch (const std::exception& error) {
    conclude(Outcome::Failed, error.what());
  }
}

void Coordinator::run() {
  if (!recovered_ && !recover()) return;
  laps_.advance();
  if (committer_.preparing()) {
    if (!committer_.prepared() || !surveyor_.survey()) return;
    commit();
  }
  if (!keeper_.advance()) return;
  reporter_.reached("resumed");
  if (!office_.founded && !found()) return;

  if (office_.pins == 0) keeper_.settle();
  if (keeper_.taking_in()) {
    if (office_.pins == 0) keeper_.start_round();
    return;
  }
  if (office_.dirty) office_.publish();
  if (office_.pins == 0) reporter_.record();
  if (must_wind_down()) return wind_down();
  // A script that has been answered cannot start the job again, should these members all be lost.
  if (!reporter_.store_knows_of_job()) return;
  if (office_.ledger.ended) reporter_.ensure_saved(false);
  reporter_.take_snapshot();
  if (office_.pins == 0) release_leavers();

  // Without a lead, the next step may always be ready.
  if (!pacer_.has_lead()) desk_.serve();
  const wire::EnterT* epoch = desk_.epoch();
  if (desk_.trouble()) throw Error("{}", *desk_.trouble());
  if (epoch != nullptr && !office_.stopped() && pacer_.is_covered(*epoch)) {
    return prepare_when_ready(*epoch);
  }
  desk_.serve();
  // Chunks move while the workers compute.
  if (office_.pins == 0) copied_this_turn_ |= keeper_.start_round();
}

bool Coordinator::recover() {
  const wire::ViewT& view = office_.context.view;
  if (view.gathering && !view.halt) {
    release_before_start();
    return false;
  }
  const wire::ReportT* newest = nullptr;
  for (const Peer& peer : office_.peers) {
    if (!peer.report) return false;
    const wire::LedgerT* ledger = peer.report->ledger.get();
    if (ledger != nullptr && (newest == nullptr || ledger->serial > newest->ledger->serial)) {
      newest = &*peer.report;
    }
  }
  recovered_ = true;
  if (newest == nullptr) {
    if (view.founded) conclude(Outcome::Lost, "every member that had the job's state is gone");
    surveyor_.recover();
    return !view.founded;
  }

  office_.adopt_charter(*newest->charter);
  office_.ledger = *newest->ledger;
  office_.founded = true;
  committer_.recover();
  surveyor_.recover();
  if (!keeper_.recover()) {
    conclude(Outcome::Lost, "some of the job's state was held only by members that are gone");
    return false;
  }
  if (!replica_survives(office_)) {
    conclude(Outcome::Lost, "every worker whose optimizer was up to date is gone");
    return false;
  }
  reporter_.start_timing();
  reporter_.reached("reports");
  board_.on_recovered();
  desk_.open(false);
  office_.publish();
  if (!office_.ledger.parity) keeper_.settle();
  return true;
}

bool Coordinator::found() {
  if (must_wind_down()) {
    conclude(Outcome::Stopped, "the job was stopped before its first step");
    return false;
  }
  if (keeper_.taking_in() && office_.pins == 0) {
    keeper_.settle();
    if (office_.pins == 0) keeper_.start_round();
  }
  if (!founder_.has_begun()) release_before_start();
  if (!founder_.found()) return false;
  office_.founded = true;
  surveyor_.weigh();
  desk_.open(true);
  office_.publish();
  return true;
}

void Coordinator::prepare_when_ready(const wire::EnterT& epoch) {
  if (!founder_.hold(touched_by(board_.cover()))) {
    if (keeper_.taking_in()) office_.context.host.wake_at(office_.now());
    return;
  }
  lead_followers(office_);
  if (office_.pins > 0 || office_.chore_pending()) return;
  // However short the steps, each lets a rebuild get on.
  if ((!std::exchange(copied_this_turn_, true) || keeper_.urgent()) && keeper_.start_round()) {
    return;
  }
  committer_.prepare(pacer_.close_step(epoch), keeper_.witnesses());
  // That order makes a member drop what has moved away from it.
  for (Peer& peer : office_.peers) peer.may_hold = keeper_.holds_or_will(peer);
}

void Coordinator::commit() {
  const wire::EnterT& epoch = *desk_.epoch();
  reporter_.on_step(steps_of(epoch));
  committer_.commit(pacer_.step(), batch_of(epoch, office_.ledger.batch).size());
  const bool in_blocks = office_.charter.sync == wire::Sync::Block;
  surveyor_.on_commit(batch_of(epoch, 0).size() * (in_blocks ? office_.charter.block_steps : 1));
  pacer_.on_commit(epoch);
  desk_.pass_batch();
  board_.on_turn();
  office_.publish();
  keeper_.on_commit();
  copied_this_turn_ = false;
}

// There is nothing to hand over yet, and the start may be far off.
void Coordinator::release_before_start() {
  for (Peer& peer : office_.peers) {
    if (peer.signalled && !std::exchange(peer.released, true)) {
      office_.context.send(peer.info.id, wire::ReleaseT{});
    }
  }
}

void Coordinator::release_leavers() {
  for (Peer& peer : office_.peers) {
    const bool wants_out = peer.signalled || (peer.exiting && !office_.ledger.ended);
    if (!wants_out || peer.released || keeper_.holds_anything(peer)) continue;
    if (!replica_survives(office_, &peer)) continue;
    peer.released = true;
    office_.context.send(peer.info.id, wire::ReleaseT{});
  }
}

// A member that only holds state can keep a job for workers yet to come, unless the loop is over or
// the state is in the workers.
bool Coordinator::must_wind_down() const {
  if (office_.context.view.halt) return true;
  const bool needs_worker = office_.founded && (office_.ledger.ended || office_.charter.replicated);
  return std::ranges::none_of(office_.peers, [&](const Peer& peer) {
    return !peer.leaving() && (peer.is_worker() || !needs_worker);
  });
}

void Coordinator::wind_down() {
  // Scripts that were all told to go may have been between two loops.
  const bool finished = office_.ledger.ended && !office_.context.view.halt &&
                        std::ranges::any_of(office_.peers, &Peer::exiting);
  if (!reporter_.ensure_saved(!finished)) {
    reporter_.take_snapshot();
    if (finished || !reporter_.gave_up_on_donor()) return;
    office_.context.warn(
        "no script came to hand over its optimizer, so the newest steps are not saved");
  }
  if (office_.pins > 0) return;
  conclude(
      finished ? Outcome::Finished : Outcome::Stopped,
      finished ? "" : fmt::format("the job stopped after {} steps", steps_done(office_.ledger)));
}

void Coordinator::conclude(Outcome outcome, std::string reason) {
  concluded_ = true;
  office_.context.conclude(outcome, std::move(reason));
}

}  // namespace shoal::engine
