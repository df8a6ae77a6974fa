#include "engine/decision.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "engine/blocks.h"
#include "sync/spikes.h"

namespace shoal::engine {
namespace {

using wire::Slot;

// The noise is only an estimate of what it added to the squares, so it may exceed them.
constexpr double kLeastSignal = 0.125;

double weight_of(std::span<const SealedShare> cover) {
  double weight = 0;
  for (const SealedShare& share : cover) weight += share.sealed.weight * share.discount;
  return weight;
}

// Of the step's gradient, for clipping and for a spike.
double scale_gradient(const wire::CharterT& charter, std::span<const SealedShare> cover,
                      std::uint64_t batch, double norm, double& usual_norm) {
  // The constant is torch.nn.utils.clip_grad_norm_'s.
  const double clip = charter.clip_norm > 0 ? std::min(1.0, charter.clip_norm / (norm + 1e-6)) : 1;
  if (charter.sync != wire::Sync::Community) return clip;
  double samples = 0;
  for (const SealedShare& share : cover) {
    samples += static_cast<double>(sync::size_of(share.samples)) * share.discount;
  }
  const sync::Damping damping =
      sync::damp_spike(clip * norm, samples / static_cast<double>(batch), usual_norm);
  usual_norm = damping.usual_norm;
  return clip * damping.factor;
}

void mark_update(const wire::GroupT& group, wire::ParameterMarkT& mark) {
  ++mark.updates;
  mark.first_momentum = (mark.slots & bit_of(Slot::FirstMoment)) == 0;
  if (group.rule == wire::Rule::Sgd && group.momentum != 0) mark.slots |= bit_of(Slot::FirstMoment);
  if (group.rule == wire::Rule::Adam || group.rule == wire::Rule::AdamW) {
    mark.slots |= bit_of(Slot::FirstMoment) | bit_of(Slot::SecondMoment);
    if (group.amsgrad) mark.slots |= bit_of(Slot::MaxSecondMoment);
    mark.beta1_power = std::pow(group.beta1, static_cast<double>(mark.updates));
    mark.beta2_power = std::pow(group.beta2, static_cast<double>(mark.updates));
  }
}

void mark_updates(std::span<const SealedShare> cover, wire::LedgerT& ledger) {
  for (const SealedShare& share : cover) {
    for (std::size_t i = 0; i < share.sealed.touched.size(); ++i) {
      wire::ParameterMarkT& mark = ledger.parameters.at(share.sealed.touched[i]);
      if (std::exchange(mark.changed_at, ledger.step) == ledger.step) continue;
      mark.group = share.sealed.touched_groups.at(i);
      mark_update(ledger.groups.at(mark.group), mark);
    }
  }
}

// As torch.amp.GradScaler.update() does, in the float32 that it uses.
void update_loss_scale(const wire::CharterT& charter, wire::LedgerT& ledger) {
  const auto scaled = [&](double factor) { return static_cast<float>(ledger.loss_scale * factor); };
  if (ledger.skipped) {
    ledger.loss_scale = scaled(charter.scaler_backoff);
    ledger.good_steps = 0;
  } else if (++ledger.good_steps >= charter.scaler_interval) {
    if (std::isfinite(scaled(charter.scaler_growth)))
      ledger.loss_scale = scaled(charter.scaler_growth);
    ledger.good_steps = 0;
  }
}

WeighedBuffers all_buffers(const wire::CharterT& charter, std::span<const SealedShare> cover,
                           WeighedBuffers kept) {
  std::vector<WeighedBuffers> parts;
  parts.push_back(std::move(kept));
  for (const SealedShare& share : cover) {
    parts.push_back(weighed(share.sealed.buffers, importance(share)));
  }
  return merge_buffers(charter, parts);
}

std::vector<wire::MetricT> mean_metrics(std::span<const SealedShare> cover) {
  std::vector<wire::MetricT> means;
  std::vector<double> totals;
  for (const SealedShare& share : cover) {
    for (const wire::MetricT& metric : share.sealed.metrics) {
      const std::size_t at =
          std::ranges::find(means, metric.name, &wire::MetricT::name) - means.begin();
      if (at == means.size()) {
        means.push_back({{}, metric.name, 0});
        totals.push_back(0);
      }
      means[at].value += importance(share) * metric.value;
      totals[at] += importance(share);
    }
  }
  for (std::size_t i = 0; i < means.size(); ++i) means[i].value /= totals[i];
  return means;
}

}  // namespace

double importance(const SealedShare& share) {
  return share.sealed.weight > 0 ? share.sealed.weight * share.discount : 1e-30;
}

std::vector<std::uint32_t> touched_by(std::span<const SealedShare> cover) {
  std::vector<std::uint32_t> touched;
  for (const SealedShare& share : cover) {
    touched.insert(touched.end(), share.sealed.touched.begin(), share.sealed.touched.end());
  }
  std::ranges::sort(touched);
  touched.erase(std::unique(touched.begin(), touched.end()), touched.end());
  return touched;
}

std::vector<wire::Addend> addends_of(std::span<const SealedShare> cover,
                                     std::span<const Peer> peers) {
  const double weight = weight_of(cover);
  std::vector<wire::Addend> addends;
  for (const SealedShare& share : cover) {
    if (share.sealed.touched.empty() || share.sealed.lap != ShareId::None) continue;
    addends.emplace_back(share.sealed.share.id(), static_cast<float>(share.sealed.unit / weight),
                         peers[share.peer].info.id);
  }
  return addends;
}

std::vector<wire::Addend> folds_of(std::span<const SealedShare> cover) {
  std::map<ShareId, double> weights;
  for (const SealedShare& share : cover) {
    if (share.sealed.lap == ShareId::None || share.sealed.weight == 0) continue;
    weights[share.sealed.lap] += share.sealed.weight * share.discount;
  }
  const double total = weight_of(cover);
  std::vector<wire::Addend> folds;
  folds.reserve(weights.size());
  for (const auto& [lap, weight] : weights) {
    folds.emplace_back(lap, static_cast<float>(weight / total), MemberId::Store);
  }
  return folds;
}

std::vector<wire::AppliedShareT> applied_shares(std::span<const SealedShare> cover,
                                                std::span<const Peer> peers) {
  std::vector<wire::AppliedShareT> applied;
  for (const SealedShare& share : cover) {
    const Peer& peer = peers[share.peer];
    const std::uint32_t community =
        share.sealed.lap == ShareId::None ? 0 : peer.community_of_laps();
    const auto samples = static_cast<double>(sync::size_of(share.samples));
    for (const sync::Interval range : share.samples) {
      const double part = static_cast<double>(range.size()) / samples;
      applied.push_back({{},
                         peer.info.id,
                         peer.info.worker,
                         range.begin,
                         range.end,
                         share.sealed.seconds * part,
                         share.staleness,
                         community,
                         static_cast<float>(share.sealed.data_seconds * part),
                         static_cast<float>(share.sealed.transfer_seconds * part),
                         share.sealed.team});
    }
  }
  std::ranges::sort(applied, {}, &wire::AppliedShareT::begin);
  return applied;
}

void discount_noise(const Layout& layout, std::span<wire::ChunkNorm> norms, wire::LedgerT& ledger) {
  std::map<std::uint32_t, std::pair<double, double>> totals;
  for (const wire::ChunkNorm& norm : norms) {
    auto& [squares, noise] = totals[layout.chunk(norm.chunk()).parameter];
    squares += norm.squares();
    noise += norm.noise();
  }
  for (wire::ChunkNorm& norm : norms) {
    const std::uint32_t parameter = layout.chunk(norm.chunk()).parameter;
    const auto [squares, noise] = totals[parameter];
    const bool is_noisy = noise > 0 && std::isfinite(squares);
    float& signal = ledger.parameters[parameter].signal;
    signal = is_noisy ? static_cast<float>(std::max(kLeastSignal, 1 - noise / squares)) : 1;
    norm = {norm.chunk(), norm.squares() * signal, norm.culprit(), 0};
  }
}

void record_step(const wire::CharterT& charter, std::span<const SealedShare> cover,
                 std::uint64_t batch, std::span<const wire::ChunkNorm> norms,
                 WeighedBuffers kept_buffers, wire::LedgerT& ledger) {
  double squares = 0;
  for (const wire::ChunkNorm& norm : norms) squares += norm.squares();
  const double norm = std::sqrt(squares);

  ++ledger.step;
  ++ledger.turn;
  ledger.from_snapshot = false;
  ledger.skipped = !std::isfinite(norm);
  ledger.skipped_in_a_row = ledger.skipped ? ledger.skipped_in_a_row + 1 : 0;
  ledger.groups = cover.front().sealed.groups;
  ledger.schedule = cover.front().sealed.schedule;
  ledger.gradient_scale = static_cast<float>(
      ledger.skipped ? 1 : scale_gradient(charter, cover, batch, norm, ledger.usual_norm));
  // A step with no fresh share is damped by its rate, since Adam would undo a smaller gradient.
  for (wire::GroupT& group : ledger.groups) group.lr *= cover.front().discount;

  if (!ledger.skipped) mark_updates(cover, ledger);
  // An overflow under a scaler is in the backward pass alone, and the plain script keeps what its
  // forward pass did to the buffers. Any other skipped step may have spoilt them.
  const bool scaled = charter.scaler_interval > 0;
  if (!ledger.skipped || scaled) {
    update_buffers(all_buffers(charter, cover, std::move(kept_buffers)), ledger.buffers);
  }
  // Laps that were under way when the scale changed say nothing of the new one.
  if (scaled && !cover.front().old_scale) update_loss_scale(charter, ledger);

  ledger.step_metrics = mean_metrics(cover);
  if (charter.sync == wire::Sync::Block) {
    // The rate and the norm that mean something are among the shares' metrics.
    record_block(charter, cover, ledger);
  } else {
    if (!ledger.groups.empty()) ledger.step_metrics.push_back({{}, "lr", ledger.groups.front().lr});
    ledger.step_metrics.push_back({{}, "grad_norm", norm});
  }
  update_metrics(ledger.step_metrics, ledger.metrics);
}

void update_metrics(std::span<const wire::MetricT> newer, std::vector<wire::MetricT>& metrics) {
  for (const wire::MetricT& metric : newer) {
    const auto known = std::ranges::find(metrics, metric.name, &wire::MetricT::name);
    (known == metrics.end() ? metrics.emplace_back() : *known) = metric;
  }
}

}  // namespace shoal::engine
