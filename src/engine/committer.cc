#include "engine/committer.h"

#include <algorithm>
#include <cmath>

#include "engine/branches.h"
#include "engine/decision.h"
#include "engine/difference.h"
#include "engine/merger.h"
#include "engine/replicas.h"

namespace shoal::engine {
namespace {

// Without a scaler to back off, the state does not change while steps are skipped.
constexpr std::uint32_t kMostSkippedSteps = 100;

}  // namespace

void Committer::recover() {
  wire::LedgerT& ledger = office_.ledger;
  for (const Peer& peer : office_.peers) {
    if (!ledger.shares.empty()) return;
    const wire::LedgerT* theirs = peer.report->ledger.get();
    if (theirs != nullptr && theirs->step == ledger.step) ledger.shares = theirs->shares;
    for (const wire::AppliedT& applied : peer.report->witnessed) {
      if (applied.step == ledger.step && applied.attempt == ledger.attempt) {
        ledger.shares = applied.shares;
      }
    }
  }
}

void Committer::prepare(std::span<const SealedShare> cover,
                        std::span<const std::uint32_t> witnesses) {
  const SealedShare& first = cover.front();
  for (const SealedShare& share : cover.subspan(1)) {
    if (share.staleness != first.staleness) break;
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
  began_ = office_.now();

  norms_.clear();
  applied_ = {{}, office_.ledger.step + 1, attempt_, applied_shares(cover, office_.peers)};
  ask_for_buffers(cover);
  send_orders(cover, witnesses);
}

void Committer::ask_for_buffers(std::span<const SealedShare> cover) {
  const Context& context = office_.context;
  std::vector<wire::Stop> stops{office_.find(context.me())->stop()};
  for (const SealedShare& share : cover) {
    if (!share.sealed.keeps_buffers) continue;
    stops.push_back(office_.peers[share.peer].stop(share.sealed.share.id(), importance(share)));
  }
  merging_ = stops.size() > 1;
  if (!merging_) return;
  // A tree that takes no account of hosts follows the samples, and so do the bits of its result.
  if (office_.charter.deterministic) {
    for (wire::Stop& stop : stops) stop = {stop.member(), 0, false, stop.share(), stop.weight()};
  }
  sort_stops(stops);
  context.send(context.me(), wire::MergeT{{}, Merger::kRootTag, std::move(stops)});
}

// A host hears of its own shares and of those that are pushed to it from others. The rest come to
// it inside partial sums, so a large job's orders are no longer than a small one's.
void Committer::send_orders(std::span<const SealedShare> cover,
                            std::span<const std::uint32_t> witnesses) {
  const Context& context = office_.context;
  const Topology& topology = *context.topology;
  if (std::exchange(collecting_for_, context.placement.serial) != context.placement.serial)
    collecting_.clear();
  std::vector<std::vector<wire::Addend>> addends(topology.host_count());
  for (const wire::Addend& addend : addends_of(cover, office_.peers)) {
    const std::uint32_t host = topology.host_of(addend.member());
    const auto [known, is_new] = collecting_.try_emplace(host);
    if (is_new) known->second = context.routes.collecting_hosts(host);
    for (const std::uint32_t collecting : known->second) addends[collecting].push_back(addend);
  }
  const std::vector<std::uint32_t> touched = touched_by(cover);
  const std::vector<wire::Addend> folds = folds_of(cover);
  const std::vector<std::uint32_t> absent = office_.absent_hosts();
  for (const Peer& peer : office_.peers) {
    if (std::ranges::binary_search(absent, peer.host)) continue;
    ++awaited_;
    wire::ReduceT order;
    order.attempt = attempt_;
    order.placement = office_.placement_serial;
    order.addends = addends[peer.host];
    order.touched = touched;
    order.folds = folds;
    order.absent = absent;
    if (witnesses.empty() || std::ranges::count(witnesses, office_.index_of(peer)) > 0) {
      order.applied = std::make_unique<wire::AppliedT>(applied_);
    }
    context.send(peer.info.id, std::move(order));
  }
}

void Committer::on_prepared(const wire::PreparedT& prepared) {
  if (prepared.attempt != attempt_ || awaited_ == 0) throw Error("that attempt is not open");
  --awaited_;
  norms_.insert(norms_.end(), prepared.norms.begin(), prepared.norms.end());
}

void Committer::on_merged(wire::MergedT merged) {
  if (!std::exchange(merging_, false)) throw Error("no buffers were asked for");
  kept_buffers_ = std::move(merged.buffers);
}

void Committer::commit(std::span<const SealedShare> cover, std::uint64_t batch) {
  wire::LedgerT& ledger = office_.ledger;
  std::ranges::sort(norms_, {}, &wire::ChunkNorm::chunk);
  if (office_.charter.compression == wire::Compression::OneBit) {
    discount_noise(office_.layout, norms_, ledger);
  }
  record_step(office_.charter, cover, batch, norms_, std::exchange(kept_buffers_, {}), ledger);
  ledger.attempt = std::exchange(attempt_, 0);
  ledger.shares_epoch = ledger.epoch;
  ledger.shares = std::move(applied_.shares);
  office_.shares_witnessed = true;
  office_.sum_seconds = static_cast<float>(to_seconds(office_.now() - began_));
  mark_drift(office_, cover);

  if (!ledger.skipped || office_.charter.scaler_interval > 0) return;
  if (ledger.skipped_in_a_row >= kMostSkippedSteps) {
    throw Error("{} steps in a row were skipped. In the last, {}", kMostSkippedSteps, blame(cover));
  }
  if (ledger.skipped_in_a_row <= 3) {
    office_.context.warn(
        fmt::format("step {} is skipped: {}", steps_done(ledger) - 1, blame(cover)));
  }
}

std::string Committer::blame(std::span<const SealedShare> cover) const {
  const auto bad =
      std::ranges::find_if(norms_, [](auto& n) { return !std::isfinite(n.squares()); });
  if (bad == norms_.end()) return "the gradient's norm overflows";
  const std::string& name =
      office_.charter.parameters[office_.layout.chunk(bad->chunk()).parameter].name;
  for (const SealedShare& share : cover) {
    if (share.sealed.share.id() != bad->culprit()) continue;
    return fmt::format("the gradient of {} is not finite {}", name,
                       on_worker(office_.peers[share.peer].info));
  }
  return fmt::format("the summed gradient of {} overflows", name);
}

}  // namespace shoal::engine
