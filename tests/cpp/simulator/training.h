// The job that is simulated, and its result when one process does it all.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/layout.h"
#include "engine/routes.h"
#include "engine/wire.h"
#include "simulator/agenda.h"
#include "simulator/crossings.h"
#include "sync/samples.h"

namespace shoal::sim {

using Values = std::vector<float>;

// Where a worker is, and how fast.
struct Device {
  unsigned host = 0;
  Duration sample_time{};
  // One share in four takes this many times as long.
  unsigned stall = 1;
  std::string site;
};

// What a seed decides about the job.
struct Scenario {
  explicit Scenario(Agenda& chance);

  unsigned workers;
  unsigned servers;
  unsigned redundancy;
  bool parity;
  bool replicated;
  bool deterministic;
  bool averaged;
  bool calls_once;
  // Faults pay no heed to the redundancy, so the job may have to go back to a snapshot.
  bool reckless;
  std::uint64_t epochs;
  std::uint64_t samples;
  std::uint64_t batch;
  std::uint64_t largest_piece;
  std::uint64_t unfreeze_at;
  std::vector<std::uint64_t> sizes;
  // Each process starts on one of this many hosts.
  unsigned hosts = 1;
  // The charter's, so that a few hosts are enough for trees.
  unsigned fan_in = 0;
  // The sample that makes the first parameter's gradient not finite, in the first epoch.
  std::optional<std::uint64_t> poisoned;
  // For measuring: members and links are alike, hosts fill up in turn, and scripts only train.
  bool calm = false;
  wire::Sync mode = wire::Sync::Exact;
  std::uint32_t staleness = 0;
  wire::Compression compression = wire::Compression::Off;
  std::uint32_t block_steps = 0;
  // The first processes, where a test chooses them.
  std::vector<Device> devices;

  void compress(wire::Compression kind);

  [[nodiscard]] const Device* device(std::size_t process) const {
    return process < devices.size() ? &devices[process] : nullptr;
  }
  // Turns the job into one of sync="block".
  void use_blocks(std::uint32_t steps);
  [[nodiscard]] wire::CharterT charter() const;
  [[nodiscard]] wire::EnterT enter(std::uint64_t epoch) const;
  [[nodiscard]] wire::GroupT group(std::uint64_t step) const;
  [[nodiscard]] std::uint64_t steps_in_epoch() const { return (samples + batch - 1) / batch; }
  // The last parameter is frozen at first.
  [[nodiscard]] bool starts_frozen(std::uint32_t parameter) const {
    return parameter + 1 == sizes.size();
  }
  // The mean over these samples, which depends on the weights. None if they do not use it.
  [[nodiscard]] std::optional<Values> gradient(std::uint32_t parameter, const Values& weights,
                                               std::uint64_t step,
                                               std::span<const sync::Interval> ranges) const;
};

// One worker's part in a step.
struct Share {
  MemberId member = MemberId::Store;
  std::vector<sync::Interval> samples;
  ShareId lap = ShareId::None;
  std::uint32_t staleness = 0;
};

// Weights and optimizer state.
struct Model {
  explicit Model(const Scenario& scenario);

  struct Parameter {
    std::array<Values, engine::kSlotCount> slots;
    std::uint64_t updates = 0;

    Values& operator[](wire::Slot slot) { return slots[static_cast<std::size_t>(slot)]; }
    bool operator==(const Parameter&) const = default;
  };
  std::vector<Parameter> parameters;
  double usual_norm = 0;

  void update(std::uint32_t parameter, const Values& gradient, float scale,
              const wire::GroupT& group, float signal = 1);
  // The step that follows `history`, bit for bit as the servers should take it. The shares are the
  // freshest first, and otherwise in the order of their laps.
  void step(const Scenario& scenario, std::span<const Model> history, std::span<const Share> shares,
            const engine::Routes& routes, std::uint64_t attempt, Crossings& crossings);

  [[nodiscard]] std::vector<std::byte> to_bytes() const;
  void from_bytes(Bytes bytes);
};

}  // namespace shoal::sim
