// Moves chunk state into a shard, from other members, a script or a snapshot, and out of it to a
// snapshot.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>

#include "engine/context.h"
#include "engine/shard.h"

namespace shoal::engine {

class Mover {
 public:
  Mover(Context& context, Shard& shard) : context_(context), shard_(shard) {}

  // A view ends, and with it every move that is not finished.
  void interrupt();

  void on_copy(const wire::CopyT& order);
  void on_data(const wire::DataT& data, const net::Payload& payload);
  void on_save(const std::string& name);

  // Does a slice of the pending work, and says whether there was any. The shard must be idle.
  bool work();

 private:
  struct Arriving {
    HeldChunk chunk;
    std::uint8_t missing = 0;
  };
  struct Saving {
    SnapshotPart part;
    std::uint32_t next = 0;
  };

  std::span<float> new_slot(const wire::Item& item);
  void arrived(const wire::Item& item);
  void read_locally(const wire::Item& item);
  bool save_slice();
  [[nodiscard]] Segment segment_of(const wire::Item& item, std::span<float> values) const;

  Context& context_;
  Shard& shard_;
  std::map<std::uint32_t, Arriving> arriving_;
  std::deque<wire::Item> to_read_;
  std::deque<Saving> saving_;
};

}  // namespace shoal::engine
