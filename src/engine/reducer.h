// The prepare phase on one member: sums the gradients of the chunks that it owns, passes each sum
// to the chunk's mirrors or rows of parity, and tells the coordinator when it could apply the step.
#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "engine/coder.h"
#include "engine/context.h"
#include "engine/shard.h"
#include "kernels/kernels.h"

namespace shoal::engine {

class Reducer {
 public:
  Reducer(Context& context, Shard& shard, Coder& coder)
      : context_(context), shard_(shard), coder_(coder) {}

  // A view ends. Finished sums stay in the shard, in case the step turns out to have committed.
  void interrupt();

  void on_ledger();
  void on_gradient(MemberId from, const wire::GradientT& gradient, net::Payload payload);
  void on_flushed(const wire::FlushedT& flushed);
  void on_reduce(wire::ReduceT order);
  void on_sum(const wire::SumT& sum, const net::Payload& payload);

  // Does a slice of the pending sums, and says whether there was any.
  bool work();

 private:
  struct Pushed {
    std::uint64_t turn = 0;
    std::uint64_t flushed_for = 0;  // a placement's serial
    bool local = false;
    std::unordered_map<std::uint32_t, net::Payload> chunks;
  };

  [[nodiscard]] bool is_stale(std::uint64_t turn) const;
  [[nodiscard]] bool all_flushed() const;
  void sum_slice();
  [[nodiscard]] wire::ChunkNorm sum_chunk(std::uint32_t index) const;
  [[nodiscard]] bool can_borrow(std::uint32_t index) const;
  std::span<float> sum_array(std::uint32_t index, std::uint64_t attempt);

  Context& context_;
  Shard& shard_;
  Coder& coder_;
  std::unordered_map<ShareId, Pushed> inbox_;
  std::optional<wire::ReduceT> order_;
  std::vector<std::uint32_t> to_sum_;
  std::vector<std::uint32_t> awaited_;  // protected chunks whose sum may still be on its way
  std::vector<wire::ChunkNorm> norms_;
};

}  // namespace shoal::engine
