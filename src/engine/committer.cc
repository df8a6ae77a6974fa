#include "engine/committer.h"

#include <algorithm>
#include <cmath>

#include "engine/decision.h"
#include "engine/difference.h"
#include "engine/replicas.h"

namespace shoal::engine {
namespace {

// Without a scaler to back off, the state does not change while steps are skipped.
constexpr std::uint32_t kMostSkippedSteps = 100;

}  // namespace

void Committer::prepare(std::span<const SealedShare> cover) {
  const SealedShare& first = cover.front();
  for (const SealedShare& share : cover.subspan(1)) {
    const auto difference =
        first_difference(share.sealed.values, on_worker(office_.peers[share.peer].info),
                         first.sealed.values, on_worker(office_.peers[first.peer].info));
    if (!difference) continue;
    throw Error(
        "in step {}, {}. A worker may see no piece of a step, or several, so set such values in "
        "Job(scheduler=fn), which is called as fn(step, epoch) before each piece",
        office_.ledger.step, *difference);
  }
  attempt_ = office_.next_id();
  awaited_ = office_.peers.size();
  norms_.clear();
  office_.broadcast(
      wire::ReduceT{{}, attempt_, office_.placement_serial, addends_of(cover), touched_by(cover)});
}

void Committer::on_prepared(const wire::PreparedT& prepared) {
  if (prepared.attempt != attempt_ || awaited_ == 0) throw Error("that attempt is not open");
  --awaited_;
  norms_.insert(norms_.end(), prepared.norms.begin(), prepared.norms.end());
}

void Committer::commit(std::span<const SealedShare> cover) {
  wire::LedgerT& ledger = office_.ledger;
  std::ranges::sort(norms_, {}, &wire::ChunkNorm::chunk);
  record_step(office_.charter, cover, norms_, ledger);
  ledger.attempt = std::exchange(attempt_, 0);
  ledger.shares_epoch = ledger.epoch;
  ledger.shares.clear();
  for (const auto& [peer, sealed] : cover) {
    const wire::MemberInfoT& info = office_.peers[peer].info;
    ledger.shares.push_back(
        {{}, info.id, info.worker, sealed.share.begin(), sealed.share.end(), sealed.seconds});
  }
  mark_drift(office_, cover);

  if (!ledger.skipped || office_.charter.scaler_interval > 0) return;
  if (ledger.skipped_in_a_row >= kMostSkippedSteps) {
    throw Error("{} steps in a row were skipped. In the last, {}", kMostSkippedSteps, blame(cover));
  }
  if (ledger.skipped_in_a_row <= 3) {
    office_.context.warn(fmt::format("step {} is skipped: {}", ledger.step - 1, blame(cover)));
  }
}

std::string Committer::blame(std::span<const SealedShare> cover) const {
  const auto bad =
      std::ranges::find_if(norms_, [](auto& n) { return !std::isfinite(n.squares()); });
  if (bad == norms_.end()) return "the gradient's norm overflows";
  const std::string& name =
      office_.charter.parameters[office_.layout.chunk(bad->chunk()).parameter].name;
  for (const auto& [peer, sealed] : cover) {
    if (sealed.share.id() != bad->culprit()) continue;
    return fmt::format("the gradient of {} is not finite {}", name,
                       on_worker(office_.peers[peer].info));
  }
  return fmt::format("the summed gradient of {} overflows", name);
}

}  // namespace shoal::engine
