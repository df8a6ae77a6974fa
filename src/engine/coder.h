// The rows of parity that one member holds, and the sums of parts that it is told to make: a row
// from its chunks, or a lost chunk from what is left of its stripe.
//
// Each slot is coded on its own, as bytes. A row keeps the checksum of every chunk that went into
// it, since parts of mixed versions would decode to rubbish without complaint.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "coding/stripes.h"
#include "engine/context.h"
#include "engine/shard.h"

namespace shoal::engine {

class Coder {
 public:
  Coder(Context& context, Shard& shard) : context_(context), shard_(shard) {}

  // A view ends, and with it every sum that is not finished.
  void interrupt();
  void clear();
  void describe(wire::ReportT& report) const;

  void on_placement();
  void drop_unlisted();
  void on_advance(wire::AdvanceT order);
  void on_fetch(MemberId from, const wire::FetchT& fetch);
  void on_data(const wire::DataT& data, Bytes bytes);
  void answer_if_done();

  // A step's summed gradients are coded too, so that a lost chunk can be rolled forward.
  [[nodiscard]] std::span<const MemberId> row_holders(std::uint32_t chunk) const;
  [[nodiscard]] bool protects(std::uint32_t chunk) const { return protected_.contains(chunk); }
  void add_sum(const wire::SumT& sum, Bytes bytes);
  [[nodiscard]] bool has_sum(std::uint32_t chunk, std::uint64_t attempt) const;

 private:
  struct Lane {
    net::Block bytes;
    std::array<std::uint64_t, coding::kMostStripeChunks> checksums{};  // 0 where nothing went in
  };
  using Lanes = std::array<Lane, kSlotCount>;
  struct HeldRow {
    wire::RowT row;
    std::uint64_t step = 0;
    Lanes lanes;
    std::optional<Lanes> pending;
    std::uint64_t attempt = 0;  // of the gradient's lane
  };
  struct Combining {
    wire::CombineT order;
    Lanes lanes;
    std::size_t awaited = 0;
  };

  void close_window(bool undo);
  void begin(wire::CombineT order);
  void add(Lane& lane, std::size_t size, std::uint8_t coefficient, Bytes bytes);
  void finish_row(Combining& done);
  void finish_chunk(Combining& done);
  [[nodiscard]] std::size_t longest_of(const std::vector<std::uint32_t>& chunks) const;

  Context& context_;
  Shard& shard_;
  std::map<std::pair<std::uint64_t, std::uint32_t>, HeldRow> rows_;             // by stripe and row
  std::unordered_map<std::uint32_t, std::pair<HeldRow*, unsigned>> protected_;  // with the position
  std::unordered_map<std::uint32_t, std::vector<MemberId>> row_holders_;
  std::uint64_t window_ = 0;
  std::vector<HeldRow*> pending_;
  std::vector<Combining> combining_;
  std::size_t unfinished_ = 0;
  bool unanswered_ = false;
};

}  // namespace shoal::engine
