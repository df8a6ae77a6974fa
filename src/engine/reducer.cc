#include "engine/reducer.h"

#include <algorithm>
#include <cmath>

namespace shoal::engine {

void Reducer::interrupt() {
  inbox_.clear();
  order_.reset();
}

void Reducer::on_ledger() {
  std::erase_if(inbox_, [&](const auto& entry) { return is_stale(entry.second.turn); });
}

bool Reducer::is_stale(std::uint64_t turn) const {
  return context_.ledger && turn < context_.ledger->turn;
}

void Reducer::on_gradient(MemberId from, const wire::GradientT& gradient, net::Payload payload) {
  if (is_stale(gradient.turn)) return;
  Pushed& pushed = inbox_[gradient.share];
  pushed.turn = gradient.turn;
  pushed.local = from == context_.me();
  if (payload.bytes.empty()) {
    pushed.chunks.erase(gradient.chunk);
    return;
  }
  static_cast<void>(context_.values_for(gradient.chunk, payload));
  pushed.chunks[gradient.chunk] = std::move(payload);
}

void Reducer::on_flushed(const wire::FlushedT& flushed) {
  if (is_stale(flushed.turn)) return;
  Pushed& pushed = inbox_[flushed.share];
  pushed.turn = flushed.turn;
  pushed.flushed_for = flushed.placement;
}

void Reducer::on_reduce(wire::ReduceT order) {
  to_sum_.clear();
  awaited_.clear();
  norms_.clear();
  for (const std::uint32_t parameter : order.touched) {
    context_.layout.for_chunks(parameter, [&](std::uint32_t index) {
      const auto holders = context_.holders(index);
      const auto ours = std::ranges::find(holders, context_.me());
      if (ours != holders.end()) (ours == holders.begin() ? to_sum_ : awaited_).push_back(index);
      if (coder_.protects(index)) awaited_.push_back(index);
    });
  }
  order_ = std::move(order);
}

void Reducer::on_sum(const wire::SumT& sum, const net::Payload& payload) {
  const auto values = context_.values_for(sum.chunk, payload);
  if (coder_.protects(sum.chunk)) return coder_.add_sum(sum, payload.bytes);
  // Copied even from shared memory: the owner's array is no use once the owner is lost.
  kernels::stream_copy(values, sum_array(sum.chunk, sum.attempt).data());
}

bool Reducer::work() {
  if (!order_) return false;
  if (norms_.size() < to_sum_.size()) {
    if (!all_flushed()) return false;
    sum_slice();
    return true;
  }
  const auto has_sum = [&](std::uint32_t index) {
    return coder_.protects(index) ? coder_.has_sum(index, order_->attempt)
                                  : shard_.at(index).attempt == order_->attempt;
  };
  while (!awaited_.empty() && has_sum(awaited_.back())) awaited_.pop_back();
  if (awaited_.empty()) {
    context_.tell_coordinator(wire::PreparedT{{}, order_->attempt, norms_});
    order_.reset();
  }
  return false;
}

bool Reducer::all_flushed() const {
  return std::ranges::all_of(order_->addends, [&](const wire::Addend& addend) {
    const auto found = inbox_.find(addend.share());
    return found != inbox_.end() && found->second.flushed_for == order_->placement;
  });
}

void Reducer::sum_slice() {
  const std::uint64_t budget = 4 * context_.host.threads() * context_.charter->chunk_elements;
  const std::size_t first = norms_.size();
  std::size_t end = first;
  for (std::uint64_t elements = 0; end < to_sum_.size() && elements < budget; ++end) {
    elements += context_.layout.chunk(to_sum_[end]).size;
    if (!can_borrow(to_sum_[end])) sum_array(to_sum_[end], order_->attempt);
  }
  norms_.resize(end);
  context_.host.parallel(end - first, [this, first](std::size_t i) {
    norms_[first + i] = sum_chunk(to_sum_[first + i]);
  });
  for (std::size_t i = first; i < end; ++i) {
    const std::uint32_t index = to_sum_[i];
    const Bytes bytes = std::as_bytes(shard_.at(index).gradient);
    const bool coded = context_.ledger->parity;
    const wire::SumT sum{{}, order_->attempt, index, coded ? fingerprint(bytes) : 0};
    for (const MemberId guard :
         coded ? coder_.row_holders(index) : context_.holders(index).subspan(1)) {
      context_.send(guard, sum, bytes);
    }
  }
}

// A lone local share is the sum already. The script does not write to that array again before it
// has loaded the weights that were made from it.
bool Reducer::can_borrow(std::uint32_t index) const {
  if (order_->addends.size() != 1 || order_->addends[0].scale() != 1) return false;
  // A window that is undone needs the sum again, after the script has gone on.
  if (context_.ledger->parity) return false;
  const Pushed& pushed = inbox_.at(order_->addends[0].share());
  return pushed.local && pushed.chunks.contains(index) && context_.holders(index).size() == 1;
}

std::span<float> Reducer::sum_array(std::uint32_t index, std::uint64_t attempt) {
  HeldChunk& chunk = shard_.at(index);
  if (!chunk.sum) {
    chunk.sum = context_.host.arena().allocate(context_.layout.chunk(index).size * sizeof(float));
  }
  chunk.gradient = chunk.sum.floats();
  chunk.attempt = attempt;
  return chunk.sum.floats();
}

wire::ChunkNorm Reducer::sum_chunk(std::uint32_t index) const {
  thread_local std::vector<kernels::Term> terms;
  thread_local std::vector<ShareId> sources;
  terms.clear();
  sources.clear();
  for (const wire::Addend& addend : order_->addends) {
    const auto& chunks = inbox_.at(addend.share()).chunks;
    const auto found = chunks.find(index);
    if (found == chunks.end()) continue;
    terms.push_back({as_floats(found->second.bytes).data(), addend.scale()});
    sources.push_back(addend.share());
  }

  HeldChunk& chunk = shard_.at(index);
  const std::size_t size = context_.layout.chunk(index).size;
  double squares = 0;
  if (can_borrow(index)) {
    chunk.gradient = {terms[0].values, size};
    chunk.attempt = order_->attempt;
    squares = kernels::sum_of_squares(chunk.gradient);
  } else {
    squares = kernels::weighted_sum(terms, chunk.sum.floats());
  }

  for (std::size_t i = 0; !std::isfinite(squares) && i < terms.size(); ++i) {
    if (!std::isfinite(kernels::sum_of_squares({terms[i].values, size}))) {
      return {index, squares, sources[i]};
    }
  }
  return {index, squares, ShareId::None};
}

}  // namespace shoal::engine
