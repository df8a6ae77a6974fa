// The coordinator's dealings with the store: the record of steps, and snapshots.
#pragma once

#include <optional>
#include <tuple>

#include "engine/keeper.h"
#include "engine/office.h"

namespace shoal::engine {

class Reporter {
 public:
  Reporter(Office& office, const Keeper& keeper);

  // Called when the pins are 0, and may raise them. Tells the store what every member now has.
  void record();
  [[nodiscard]] bool store_knows_of_job() const { return store_knows_of_job_; }
  void on_step(std::uint64_t steps_in_epoch);
  // Reports how long this view took to reach a phase of its recovery, the first time only.
  void reached(const char* phase);
  void start_timing() { timing_ = true; }

  void on_snapshot_due() { snapshot_due_ = true; }
  // Begins a snapshot if one is due. The state must be at rest, as it is while a step is open.
  void take_snapshot();
  // Whether the store has a snapshot of the ledger's step, or of the very ledger if `exactly`.
  // If not, asks for one.
  bool ensure_saved(bool exactly);

  // Whether a job that is stopping has waited long enough for a script to give its replica.
  bool gave_up_on_donor();

 private:
  Office& office_;
  const Keeper& keeper_;
  const Time began_;
  bool timing_ = false;
  std::vector<std::string> phases_;

  std::optional<std::tuple<std::uint64_t, MemberId, bool>> recorded_;
  std::uint64_t steps_in_epoch_ = 0;

  bool snapshot_asked_ = false;
  bool snapshot_due_ = false;
  std::optional<Time> donor_awaited_until_;
  std::optional<wire::SnapshotBegunT> copying_;
  std::uint64_t saved_serial_;
  std::uint64_t saved_step_;
  bool store_knows_of_job_;
};

}  // namespace shoal::engine
