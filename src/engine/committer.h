// Takes one step from sealed to committed: every holder prepares, and then the ledger moves on.
//
// One phase is enough for the commit itself. A ledger exists only after every holder has the
// step's sums, and each view begins by asking all its members for their ledgers. So if any
// survivor has applied the step, all the others can and do; if none has, it never happened. The
// store hears of a step only when every holder has it.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "engine/board.h"
#include "engine/buffers.h"
#include "engine/office.h"

namespace shoal::engine {

class Committer {
 public:
  explicit Committer(Office& office) : office_(office) {}

  // Puts the last step's shares back into the ledger, from a member that reports them. If none
  // does, the store has them already: nothing moves away from the witnesses before it has.
  void recover();

  // Throws shoal::Error if the shares disagree on the optimizer's values. The peers that are
  // `witnesses` keep the list of shares, or all do if there are none.
  void prepare(std::span<const SealedShare> cover, std::span<const std::uint32_t> witnesses);
  void on_prepared(const wire::PreparedT& prepared);
  void on_merged(wire::MergedT merged);

  [[nodiscard]] bool preparing() const { return attempt_ != 0; }
  [[nodiscard]] bool prepared() const { return awaited_ == 0 && !merging_; }

  // Writes the step into the ledger. Throws shoal::Error if training cannot get past a NaN.
  void commit(std::span<const SealedShare> cover, std::uint64_t batch);

 private:
  void send_orders(std::span<const SealedShare> cover, std::span<const std::uint32_t> witnesses);
  void ask_for_buffers(std::span<const SealedShare> cover);
  [[nodiscard]] std::string blame(std::span<const SealedShare> cover) const;

  Office& office_;
  std::uint64_t attempt_ = 0;
  Time began_;
  wire::AppliedT applied_;
  std::size_t awaited_ = 0;
  std::vector<wire::ChunkNorm> norms_;
  bool merging_ = false;
  WeighedBuffers kept_buffers_;
  // For the placement with that serial, where each host's shares are pushed.
  std::uint64_t collecting_for_ = 0;
  std::map<std::uint32_t, std::vector<std::uint32_t>> collecting_;
};

}  // namespace shoal::engine
