#include "simulator/stints.h"

#include <algorithm>
#include <cmath>

#include "simulator/checker.h"

namespace shoal::sim {
namespace {

constexpr float kInnerRate = 0.1F;

std::vector<Values> weights_of(Model model) {
  std::vector<Values> weights;
  for (Model::Parameter& parameter : model.parameters) {
    weights.push_back(std::move(parameter[wire::Slot::Weights]));
  }
  return weights;
}

void descend(Values& weights, const Values& gradient) {
  for (std::size_t i = 0; i < weights.size(); ++i) weights[i] -= kInnerRate * gradient[i];
}

std::vector<std::byte> parcel_of(const wire::StintT& stint) {
  const Bytes bytes = std::as_bytes(std::span(stint.ends));
  return {bytes.begin(), bytes.end()};
}

// Returns which parameters moved.
std::vector<bool> train_alone(const Scenario& scenario, std::uint64_t block,
                              const wire::AppliedShareT& share, std::span<const std::uint64_t> ends,
                              std::vector<Values>& weights) {
  std::vector<bool> moved(weights.size());
  std::uint64_t begin = share.begin;
  for (const std::uint64_t end : ends) {
    if (end > share.end) break;
    const sync::Interval batch{std::exchange(begin, end), end};
    std::vector<std::optional<Values>> gradients;
    for (std::uint32_t i = 0; i < weights.size(); ++i) {
      gradients.push_back(scenario.gradient(i, weights[i], block, {&batch, 1}));
    }
    if (gradients[0] && std::isnan(gradients[0]->back())) continue;
    for (std::uint32_t i = 0; i < weights.size(); ++i) {
      if (!gradients[i]) continue;
      descend(weights[i], *gradients[i]);
      moved[i] = true;
    }
  }
  return moved;
}

}  // namespace

std::vector<Values>& StintRunner::take_room() {
  const std::uint64_t turn = terms_.share.turn();
  auto room = std::ranges::find_if(rooms_, [&](const Room& r) { return r.turn < turn; });
  if (room == rooms_.end()) room = rooms_.insert(room, {0, bases_});
  room->turn = turn;
  return room->arrays;
}

void StintRunner::begin(const engine::Delivery& delivery, const Model& merged) {
  terms_ = *delivery.answer.stint;
  require(terms_.ends.size() <= scenario_.block_steps, "a stint is too long");
  pieces_ = delivery.answer.pieces;
  block_ = delivery.ledger->step;
  weights_ = bases_ = weights_of(merged);
  moved_.assign(weights_.size(), false);
  gradients_ = &take_room();
  done_.reset();
  batches_ = 0;

  engine::Contribution greeting;
  greeting.note.text = std::to_string(terms_.place);
  if (terms_.place == 0 && terms_.team.size() > 1) {
    greeting.parcel = parcel_of(terms_);
    greeting.heirs = {1};
  }
  worker_.exchange(terms_.share.id(), std::move(greeting));
}

void StintRunner::on_exchanged(const engine::Exchanged& exchanged) {
  if (exchanged.halted) return end(exchanged.seals);
  if (!done_) {
    require(exchanged.texts.at(terms_.place) == std::to_string(terms_.place), "notes are mixed up");
    require(exchanged.parcel == (terms_.place == 1 ? parcel_of(terms_) : std::vector<std::byte>{}),
            "a parcel went astray");
    done_ = 0;
    return begin_step();
  }
  for (const std::uint32_t index : exchanged.touched) {
    if (!std::isfinite(exchanged.norm)) break;
    descend(weights_[index], (*gradients_)[index]);
    moved_[index] = true;
  }
  if (step_ends_batch()) {
    ++batches_;
    kept_weights_ = weights_;
    kept_moved_ = moved_;
  }
  if (++*done_ < terms_.ends.size()) return begin_step();
  end(terms_.place == 0);
}

bool StintRunner::step_ends_batch() const {
  const std::uint64_t end = terms_.ends.at(done_.value());
  return end % scenario_.batch == 0 || end == scenario_.samples;
}

void StintRunner::begin_step() {
  std::vector<sync::Interval> samples;
  for (const wire::Piece& piece : pieces_) {
    if (piece.step() != done_) continue;
    require(samples.emplace_back(sync::Interval{piece.begin(), piece.end()}).size() <=
                scenario_.largest_piece,
            "a piece is too large");
  }
  if (samples.empty()) return exchange(samples);
  calls_.compute(sync::size_of(samples), [this, samples] { exchange(samples); });
}

void StintRunner::exchange(const std::vector<sync::Interval>& samples) {
  engine::Contribution step{.ends_batch = step_ends_batch()};
  step.note.weight = step.note.unit = static_cast<double>(sync::size_of(samples));
  for (std::uint32_t i = 0; i < weights_.size(); ++i) {
    step.gradients[i] = (*gradients_)[i];
    if (const auto gradient = scenario_.gradient(i, weights_[i], block_, samples)) {
      std::ranges::copy(*gradient, step.gradients[i].begin());
      step.note.touched.push_back(i);
    }
  }
  worker_.exchange(terms_.share.id(), std::move(step));
}

void StintRunner::end(bool seals) {
  if (seals && batches_ > 0) {
    std::vector<Values>& drifts = take_room();
    wire::SealedT sealed;
    sealed.stretch = {0, batches_, 0};
    std::vector<engine::GradientArray> arrays;
    for (std::uint32_t i = 0; i < weights_.size(); ++i) {
      if (!kept_moved_[i]) continue;
      std::ranges::transform(bases_[i], kept_weights_[i], drifts[i].begin(), std::minus{});
      sealed.touched.push_back(i);
      arrays.push_back({i, drifts[i]});
    }
    worker_.seal(terms_.share.id(), std::move(sealed), arrays);
  }
  calls_.on_end();
}

void merge_block(const Scenario& scenario, std::uint64_t block,
                 std::span<const wire::AppliedShareT> shares,
                 std::span<const std::vector<std::uint64_t>> ends, Model& model) {
  const std::vector<Values> bases = weights_of(model);
  std::vector<Values> sums(bases.size());
  float steps = 0;
  float squares = 0;
  for (const wire::AppliedShareT& share : shares) {
    const float own =
        std::ceil(static_cast<float>(share.end - share.begin) / static_cast<float>(scenario.batch));
    steps += own;
    squares += own * own;
    std::vector<Values> weights = bases;
    const std::vector<bool> moved =
        train_alone(scenario, block, share, ends[&share - shares.data()], weights);
    for (std::size_t i = 0; i < bases.size(); ++i) {
      if (!moved[i]) continue;
      sums[i].resize(bases[i].size());
      for (std::size_t k = 0; k < sums[i].size(); ++k) {
        sums[i][k] += own * (bases[i][k] - weights[i][k]);
      }
    }
  }
  const auto merges = static_cast<float>(block);
  const float momentum = std::min(1 - squares / (steps * steps), merges / (merges + 3));
  for (std::size_t i = 0; i < bases.size(); ++i) {
    Model::Parameter& parameter = model.parameters[i];
    for (std::size_t k = 0; k < sums[i].size(); ++k) {
      float& velocity = parameter[wire::Slot::FirstMoment][k];
      velocity = momentum * velocity + sums[i][k] / steps;
      parameter[wire::Slot::Weights][k] -= sums[i][k] / steps + momentum * velocity;
    }
  }
}

}  // namespace shoal::sim
