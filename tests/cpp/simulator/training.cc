#include "simulator/training.h"

#include <cmath>
#include <cstring>

#include "kernels/kernels.h"

namespace shoal::sim {
namespace {

using wire::Slot;

constexpr std::uint32_t kChunkElements = 4;
constexpr double kClipNorm = 2;
constexpr double kDecay = 0.9;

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
}

wire::CharterT Scenario::charter() const {
  wire::CharterT charter;
  for (const std::uint64_t size : sizes) {
    charter.parameters.push_back(
        {{}, "p" + std::to_string(charter.parameters.size()), {}, {size}, "F32"});
  }
  charter.replicated = replicated;
  charter.deterministic = deterministic;
  charter.chunk_elements = kChunkElements;
  charter.clip_norm = kClipNorm;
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
                                         std::uint64_t step, std::uint64_t begin,
                                         std::uint64_t end) const {
  if (starts_frozen(parameter) && step < unfreeze_at) return std::nullopt;
  Values mean(weights.size());
  bool used = false;
  for (std::uint64_t sample = begin; sample < end; ++sample) {
    // Few samples use the second parameter, so some shares and some steps do not.
    if (parameter == 1 && sample % 11 != 0) continue;
    used = true;
    for (std::size_t i = 0; i < mean.size(); ++i) {
      const auto target = static_cast<float>((sample * 7 + i * 3 + step) % 13) / 6 - 1;
      mean[i] += (weights[i] - target) / static_cast<float>(end - begin);
    }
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
                   const wire::GroupT& group) {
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
                  .beta2_power = std::pow(group.beta2, updates)},
                 gradient,
                 {parameter[Slot::Weights].data(), parameter[Slot::FirstMoment].data(),
                  parameter[Slot::SecondMoment].data()});
}

void Model::step(const Scenario& scenario, std::uint64_t step,
                 const std::vector<wire::AppliedShareT>& shares) {
  const auto samples = static_cast<double>(shares.back().end - shares.front().begin);
  std::vector<Values> sums(parameters.size());
  double squares = 0;
  for (std::uint32_t index = 0; index < parameters.size(); ++index) {
    std::vector<Values> gradients;
    std::vector<kernels::Term> terms;
    for (const wire::AppliedShareT& share : shares) {
      auto gradient =
          scenario.gradient(index, parameters[index][Slot::Weights], step, share.begin, share.end);
      if (!gradient) continue;
      const auto scale = static_cast<float>(static_cast<double>(share.end - share.begin) / samples);
      terms.push_back({gradients.emplace_back(std::move(*gradient)).data(), scale});
    }
    if (terms.empty()) continue;
    Values& sum = sums[index] = Values(scenario.sizes[index]);
    kernels::weighted_sum(terms, sum);
    for (std::size_t at = 0; at < sum.size(); at += kChunkElements) {
      const std::size_t size = std::min<std::size_t>(kChunkElements, sum.size() - at);
      squares += kernels::sum_of_squares({sum.data() + at, size});
    }
  }
  const auto scale = static_cast<float>(std::min(1.0, kClipNorm / (std::sqrt(squares) + 1e-6)));
  for (std::uint32_t index = 0; index < parameters.size(); ++index) {
    if (!sums[index].empty()) update(index, sums[index], scale, scenario.group(step));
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
