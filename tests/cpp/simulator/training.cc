#include "simulator/training.h"

#include <cmath>
#include <cstring>
#include <map>

#include "engine/decision.h"
#include "kernels/compression.h"
#include "kernels/kernels.h"
#include "simulator/buffers.h"
#include "simulator/chunk_sum.h"
#include "sync/spikes.h"

namespace shoal::sim {
namespace {

using wire::Slot;

constexpr std::uint32_t kChunkElements = 4;
// One bit pays only for a chunk of some 25 values or more.
constexpr std::uint32_t kGrowthForOneBit = 8;
constexpr double kClipNorm = 2;
constexpr double kDecay = 0.9;

double samples_of(const Share& share) { return static_cast<double>(sync::size_of(share.samples)); }

double discount_of(const Scenario& scenario, const Share& share) {
  return scenario.mode == wire::Sync::Stale ? 1 : 1 / (1.0 + share.staleness);
}

double weight_of(const Scenario& scenario, std::span<const Share> shares) {
  double total = 0;
  for (const Share& share : shares) total += samples_of(share) * discount_of(scenario, share);
  return total;
}

Contributions contributions(const Scenario& scenario, std::span<const Model> history,
                            std::span<const Share> shares, const engine::Routes& routes,
                            std::uint32_t parameter) {
  const auto gradient_of = [&](const Share& share) {
    const std::uint64_t step = history.size() - 1 - share.staleness;
    const auto& slots = history[step].parameters[parameter].slots;
    return scenario.gradient(parameter, slots[static_cast<std::size_t>(Slot::Weights)], step,
                             share.samples);
  };
  const double total = weight_of(scenario, shares);
  Contributions all;
  std::map<ShareId, std::vector<Share>> laps;
  for (const Share& share : shares) {
    if (share.lap != ShareId::None) {
      laps[share.lap].push_back(share);
    } else if (auto gradient = gradient_of(share)) {
      all.lead.push_back({routes.topology().host_of(share.member), std::move(*gradient),
                          static_cast<float>(samples_of(share) / total)});
    }
  }
  for (const auto& [id, lap] : laps) {
    double samples = 0;
    double weight = 0;
    for (const Share& share : lap) {
      samples += samples_of(share);
      weight += samples_of(share) * discount_of(scenario, share);
    }
    Contributions::Lap folded{id, {}, static_cast<float>(weight / total)};
    for (const Share& share : lap) {
      if (auto gradient = gradient_of(share)) {
        folded.shares.push_back({routes.topology().host_of(share.member), std::move(*gradient),
                                 static_cast<float>(samples_of(share) / samples)});
      }
    }
    if (!folded.shares.empty()) all.laps.push_back(std::move(folded));
  }
  return all;
}

}  // namespace

Scenario::Scenario(Agenda& chance)
    : workers(chance.between(1, 6)),
      servers(chance.one_in(4) ? chance.between(1, 2) : 0),
      redundancy(chance.between(0, 3)),
      parity(chance.one_in(2)),
      replicated(chance.one_in(5)),
      deterministic(chance.one_in(3)),
      averaged(!replicated && chance.one_in(3)),
      calls_once(chance.one_in(3)),
      reckless(chance.one_in(6)),
      epochs(chance.between(1, 3)),
      samples(chance.between(20, 120)),
      batch(chance.between(3, 16)),
      largest_piece(chance.between(2, 8)),
      unfreeze_at(chance.between(0, 12)) {
  // Now and then a model that takes several rounds to move.
  const std::uint64_t largest = chance.one_in(6) ? 120 : 14;
  sizes.resize(chance.between(2, 5));
  for (std::uint64_t& size : sizes) size = chance.between(1, largest);
  if (!chance.one_in(3)) {
    hosts = chance.between(2, chance.one_in(2) ? 3 : 8);
    workers += chance.between(0, 3);
    fan_in = chance.between(0, 2);
  }
  if (chance.one_in(5)) poisoned = chance.between(0, samples - 1);
  if (replicated || deterministic || chance.one_in(3)) return;
  mode = chance.one_in(2)   ? wire::Sync::Community
         : chance.one_in(2) ? wire::Sync::Stale
                            : wire::Sync::Async;
  if (mode != wire::Sync::Async) staleness = chance.between(1, 12);
  // Communities take some steps to form.
  if (mode == wire::Sync::Community) samples *= 3;
}

void Scenario::compress(wire::Compression kind) {
  compression = kind;
  if (kind != wire::Compression::OneBit) return;
  for (std::uint64_t& size : sizes) size *= kGrowthForOneBit;
}

void Scenario::use_blocks(std::uint32_t steps) {
  mode = wire::Sync::Block;
  block_steps = steps;
  staleness = 0;
  replicated = deterministic = averaged = false;
}

wire::CharterT Scenario::charter() const {
  wire::CharterT charter;
  for (const std::uint64_t size : sizes) {
    charter.parameters.push_back(
        {{}, "p" + std::to_string(charter.parameters.size()), {}, {size}, "F32"});
  }
  charter.buffers = buffer_infos();
  charter.replicated = replicated;
  charter.deterministic = deterministic;
  charter.chunk_elements =
      kChunkElements * (compression == wire::Compression::OneBit ? kGrowthForOneBit : 1);
  charter.compression = compression;
  charter.fan_in = fan_in;
  charter.sync = mode;
  charter.staleness = staleness;
  charter.block_steps = block_steps;
  charter.clip_norm = mode == wire::Sync::Block ? 0 : kClipNorm;
  charter.ema_decay = averaged ? kDecay : 0;
  return charter;
}

wire::EnterT Scenario::enter(std::uint64_t epoch) const {
  wire::EnterT enter{{}, epoch, {{samples / batch, batch}}, epoch + 1};
  if (samples % batch != 0) enter.runs.emplace_back(1, samples % batch);
  return enter;
}

wire::GroupT Scenario::group(std::uint64_t step) const {
  wire::GroupT group;
  group.rule = wire::Rule::AdamW;
  group.lr = 0.1 / static_cast<double>(1 + step);
  group.weight_decay = 0.01;
  group.beta1 = 0.9;
  group.beta2 = 0.99;
  group.eps = 1e-8;
  return group;
}

std::optional<Values> Scenario::gradient(std::uint32_t parameter, const Values& weights,
                                         std::uint64_t step,
                                         std::span<const sync::Interval> ranges) const {
  if (starts_frozen(parameter) && step < unfreeze_at) return std::nullopt;
  // So the result is the same whichever of a worker's weights came rounded.
  Values seen = weights;
  if (compression != wire::Compression::Off) kernels::round_to_bf16(seen, seen.data());
  Values mean(weights.size());
  bool used = false;
  std::vector<std::uint64_t> all;
  for (const sync::Interval range : ranges) {
    for (std::uint64_t sample = range.begin; sample < range.end; ++sample) all.push_back(sample);
  }
  for (const std::uint64_t sample : all) {
    // Few samples use the second parameter, so some shares and some steps do not.
    if (parameter == 1 && sample % 11 != 0) continue;
    used = true;
    for (std::size_t i = 0; i < mean.size(); ++i) {
      const auto target = static_cast<float>((sample * 7 + i * 3 + step) % 13) / 6 - 1;
      mean[i] += (seen[i] - target) / static_cast<float>(all.size());
    }
    if (parameter == 0 && sample == poisoned && step < steps_in_epoch()) mean.back() = NAN;
  }
  return used ? std::optional(mean) : std::nullopt;
}

Model::Model(const Scenario& scenario) {
  for (const std::uint64_t size : scenario.sizes) {
    Parameter& parameter = parameters.emplace_back();
    parameter.slots.fill(Values(size));
    for (std::size_t i = 0; i < size; ++i)
      parameter[Slot::Weights][i] = static_cast<float>(i % 5) / 4;
    parameter[Slot::Average] = parameter[Slot::Weights];
  }
}

void Model::update(std::uint32_t index, const Values& gradient, float scale,
                   const wire::GroupT& group, float signal) {
  Parameter& parameter = parameters[index];
  const auto updates = static_cast<double>(++parameter.updates);
  kernels::apply({.rule = kernels::Rule::AdamW,
                  .gradient_scale = scale,
                  .lr = group.lr,
                  .weight_decay = group.weight_decay,
                  .beta1 = group.beta1,
                  .beta2 = group.beta2,
                  .eps = group.eps,
                  .beta1_power = std::pow(group.beta1, updates),
                  .beta2_power = std::pow(group.beta2, updates),
                  .signal = signal},
                 gradient,
                 {parameter[Slot::Weights].data(), parameter[Slot::FirstMoment].data(),
                  parameter[Slot::SecondMoment].data()});
}

void Model::step(const Scenario& scenario, std::span<const Model> history,
                 std::span<const Share> shares, const engine::Routes& routes, std::uint64_t attempt,
                 Crossings& crossings) {
  const engine::Layout layout(scenario.charter());
  wire::GroupT group = scenario.group(history.size() - 1 - shares.front().staleness);
  group.lr *= discount_of(scenario, shares.front());
  std::vector<Values> sums(parameters.size());
  std::vector<wire::ChunkNorm> norms;
  for (std::uint32_t index = 0; index < parameters.size(); ++index) {
    const Contributions all = contributions(scenario, history, shares, routes, index);
    if (all.lead.empty() && all.laps.empty()) continue;
    layout.for_chunks(index, [&](std::uint32_t chunk) {
      const auto [sum, noise] =
          ChunkSum(routes, crossings, attempt, chunk, layout.chunk(chunk), all).take();
      norms.emplace_back(chunk, kernels::sum_of_squares(sum), ShareId::None, noise);
      sums[index].insert(sums[index].end(), sum.begin(), sum.end());
    });
  }
  wire::LedgerT ledger;
  ledger.parameters.resize(parameters.size());
  engine::discount_noise(layout, norms, ledger);
  double squares = 0;
  for (const wire::ChunkNorm& norm : norms) squares += norm.squares();
  crossings.end_step(std::isfinite(squares));
  double scale = std::min(1.0, kClipNorm / (std::sqrt(squares) + 1e-6));
  if (scenario.mode == wire::Sync::Community && std::isfinite(squares)) {
    const std::uint64_t first = (history.size() - 1) % scenario.steps_in_epoch() * scenario.batch;
    const auto batch = static_cast<double>(std::min(scenario.batch, scenario.samples - first));
    const sync::Damping damping = sync::damp_spike(scale * std::sqrt(squares),
                                                   weight_of(scenario, shares) / batch, usual_norm);
    scale *= damping.factor;
    usual_norm = damping.usual_norm;
  }
  for (std::uint32_t index = 0; index < parameters.size(); ++index) {
    if (!sums[index].empty() && std::isfinite(squares)) {
      update(index, sums[index], static_cast<float>(scale), group,
             scenario.replicated ? 1 : ledger.parameters[index].signal);
    }
    if (scenario.averaged) {
      kernels::move_average(parameters[index][Slot::Average], parameters[index][Slot::Weights],
                            kDecay);
    }
  }
}

std::vector<std::byte> Model::to_bytes() const {
  std::vector<std::byte> bytes;
  const auto append = [&](Bytes part) { bytes.insert(bytes.end(), part.begin(), part.end()); };
  for (const Parameter& parameter : parameters) {
    append(std::as_bytes(std::span(&parameter.updates, 1)));
    for (const Values& slot : parameter.slots) append(std::as_bytes(std::span(slot)));
  }
  return bytes;
}

void Model::from_bytes(Bytes bytes) {
  const auto take = [&](std::span<std::byte> part) {
    std::memcpy(part.data(), bytes.data(), part.size());
    bytes = bytes.subspan(part.size());
  };
  for (Parameter& parameter : parameters) {
    take(std::as_writable_bytes(std::span(&parameter.updates, 1)));
    for (Values& slot : parameter.slots) take(std::as_writable_bytes(std::span(slot)));
  }
}

}  // namespace shoal::sim
