#include "engine/shard.h"

#include <algorithm>

#include "kernels/kernels.h"

namespace shoal::engine {
namespace {

using wire::Slot;

kernels::Update update_for(const wire::LedgerT& ledger, const wire::ParameterMarkT& mark) {
  static_assert(static_cast<int>(wire::Rule::MAX) == static_cast<int>(kernels::Rule::Keep));
  const wire::GroupT& group = ledger.groups.at(mark.group);
  return {.rule = static_cast<kernels::Rule>(group.rule),
          .gradient_scale = ledger.gradient_scale,
          .lr = group.lr,
          .weight_decay = group.weight_decay,
          .maximize = group.maximize,
          .momentum = group.momentum,
          .dampening = group.dampening,
          .nesterov = group.nesterov,
          .first_momentum = mark.first_momentum,
          .beta1 = group.beta1,
          .beta2 = group.beta2,
          .eps = group.eps,
          .beta1_power = mark.beta1_power,
          .beta2_power = mark.beta2_power,
          .amsgrad = group.amsgrad};
}

}  // namespace

void Shard::interrupt() {
  readers_.clear();
  unanswered_ledgers_ = 0;
  while (!behind_.empty()) apply_slice();
}

void Shard::clear() {
  behind_.clear();
  window_.clear();
  interrupt();
  chunks_.clear();
  owned_.clear();
}

void Shard::on_ledger() {
  ++unanswered_ledgers_;
  if (context_.ledger->parity) return;
  const std::uint64_t step = context_.ledger->step;
  behind_.clear();
  // The weights of owned chunks have the furthest to go.
  for (const bool owned : {true, false}) {
    for (const auto& [index, chunk] : chunks_) {
      if (chunk.step >= step || std::ranges::binary_search(owned_, index) != owned) continue;
      ensure(chunk.step + 1 == step, "a held chunk is at most one step behind");
      behind_.push_back(index);
    }
  }
}

void Shard::open_window(const std::vector<std::uint32_t>& chunks) {
  for (const std::uint32_t index : chunks) {
    ensure(at(index).step + 1 == context_.ledger->step, "a window's chunks are one step behind");
    behind_.push_back(index);
    window_.push_back(index);
  }
}

void Shard::close_window(bool undo) {
  for (const std::uint32_t index : std::exchange(window_, {})) {
    HeldChunk& chunk = at(index);
    if (undo) {
      chunk.slots = std::move(chunk.undo.value());
      --chunk.step;
    }
    chunk.undo.reset();
  }
}

void Shard::on_placement() {
  owned_.clear();
  for (const auto& entry : chunks_) {
    if (context_.owner(entry.first) == context_.me()) owned_.push_back(entry.first);
  }
}

void Shard::drop_unlisted() {
  std::erase_if(chunks_, [&](const auto& entry) {
    return !context_.routes.holds(context_.me(), entry.first);
  });
}

void Shard::on_fetch(MemberId from, wire::FetchT fetch) {
  readers_.push_back({from, std::move(fetch)});
  serve_readers();
}

bool Shard::work() {
  const bool had_work = !behind_.empty();
  if (had_work) {
    apply_slice();
    serve_readers();
  }
  for (; behind_.empty() && unanswered_ledgers_ > 0; --unanswered_ledgers_) {
    context_.tell_coordinator(wire::DoneT{});
  }
  return had_work;
}

void Shard::adopt(std::uint32_t index, HeldChunk chunk) { chunks_[index] = std::move(chunk); }

void Shard::describe(wire::ReportT& report) const {
  for (const auto& entry : chunks_) {
    const bool owned = std::ranges::binary_search(owned_, entry.first);
    (owned ? report.owned : report.mirrored).push_back(entry.first);
    if (!context_.ledger || context_.ledger->parity) {
      const bool pending = entry.second.undo.has_value();
      report.versions.emplace_back(entry.first, pending, entry.second.step - (pending ? 1 : 0));
    }
  }
}

void Shard::apply_slice() {
  // Small enough that the new weights are still in the cache when they are read.
  const std::uint64_t budget = 2 * context_.host.threads() * context_.charter->chunk_elements;
  std::size_t count = 0;
  for (std::uint64_t elements = 0; count < behind_.size() && elements < budget; ++count) {
    elements += context_.layout.chunk(behind_[count]).size;
    make_room(behind_[count]);
  }
  context_.host.parallel(count, [this](std::size_t i) { update(behind_[i], at(behind_[i])); });
  behind_.erase(behind_.begin(), behind_.begin() + static_cast<std::ptrdiff_t>(count));
}

// Gives the chunk every slot that the update writes to.
void Shard::make_room(std::uint32_t index) {
  const Chunk& place = context_.layout.chunk(index);
  HeldChunk& chunk = at(index);
  if (context_.ledger->parity) chunk.undo = std::exchange(chunk.slots, {});
  for_slots(context_.ledger->parameters.at(place.parameter).slots, [&](Slot slot) {
    const auto which = static_cast<std::size_t>(slot);
    net::Block& block = chunk.slots[which];
    if (block) return;
    if (chunk.undo && (*chunk.undo)[which]) {
      block = context_.host.arena().allocate(place.size * sizeof(float));
      std::ranges::copy((*chunk.undo)[which].floats(), block.floats().begin());
    } else {
      block = context_.zeros(place.size * sizeof(float));
    }
  });
}

void Shard::update(std::uint32_t index, HeldChunk& chunk) const {
  const wire::LedgerT& ledger = *context_.ledger;
  const wire::ParameterMarkT& mark = ledger.parameters[context_.layout.chunk(index).parameter];
  if (mark.changed_at == ledger.step) {
    ensure(chunk.attempt == ledger.attempt, "every holder prepared the attempt that committed");
    kernels::apply(
        update_for(ledger, mark), chunk.gradient,
        {chunk.slot(Slot::Weights).data(), chunk.slot(Slot::FirstMoment).data(),
         chunk.slot(Slot::SecondMoment).data(), chunk.slot(Slot::MaxSecondMoment).data()});
  }
  if ((mark.slots & bit_of(Slot::Average)) != 0) {
    kernels::move_average(chunk.slot(Slot::Average), chunk.slot(Slot::Weights),
                          context_.charter->ema_decay);
  }

  chunk.step = ledger.step;
}

Bytes Shard::bytes_of(const HeldChunk& chunk, Slot slot) const {
  if (slot != Slot::Gradient) return std::as_bytes(chunk.slot(slot));
  return chunk.attempt == context_.ledger->attempt ? std::as_bytes(chunk.gradient) : Bytes{};
}

void Shard::serve_readers() {
  for (Reader& reader : readers_) {
    for (; reader.next < reader.fetch.items.size(); ++reader.next) {
      const wire::Item& item = reader.fetch.items[reader.next];
      const HeldChunk& chunk = at(item.chunk());
      if (chunk.step < reader.fetch.step) break;
      ensure(chunk.step == reader.fetch.step, "nothing commits while a chunk is being read");
      const Bytes bytes = bytes_of(chunk, item.slot());
      const wire::Purpose purpose = reader.fetch.purpose;
      const bool to_hold = purpose == wire::Purpose::Hold || purpose == wire::Purpose::Combine;
      context_.send(
          reader.member,
          wire::DataT{{}, purpose, item, to_hold ? fingerprint(bytes) : 0, reader.fetch.tag},
          bytes);
    }
  }
  std::erase_if(readers_, [](const Reader& r) { return r.next == r.fetch.items.size(); });
}

}  // namespace shoal::engine
