// The coordinator's care of the chunks: it knows who holds which, and has them copied, a round at
// a time, to where they should be. Rebuilding protection, making room for a joiner, handing over
// before a leave and filling the servers at the start are all this one thing.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "coding/placement.h"
#include "engine/office.h"

namespace shoal::engine {

class Keeper {
 public:
  explicit Keeper(Office& office) : office_(office) {}

  // Starts from what the members report. False if a chunk in use has no holder left.
  bool recover();
  // Starts with nothing held.
  void clear();

  // Has parameters, each with a mask of slots, taken in from a worker's offer or, if `origin` is
  // the store, from the snapshot. The ledger shows them once they are protected.
  void take_in(std::map<std::uint32_t, std::uint8_t> parameters, MemberId origin);
  [[nodiscard]] bool taking_in() const { return !incoming_.empty(); }

  // These two need the pins to be 0, and may raise them. The first counts the last round's copies
  // and tells the members. The second starts a round, and says whether there was anything to copy.
  void settle();
  bool start_round();

  [[nodiscard]] bool in_place() const { return in_place_; }
  [[nodiscard]] bool holds_anything(const Peer& peer) const;
  [[nodiscard]] bool owns_anything(const Peer& peer) const;
  // Whether a member that is going still has chunks that others could take.
  [[nodiscard]] bool handing_over() const;

 private:
  [[nodiscard]] std::uint8_t slots_of(std::uint32_t chunk) const;
  [[nodiscard]] std::uint64_t bytes_of(std::uint32_t chunk) const;
  [[nodiscard]] bool is_going(const Peer& peer) const;
  void retarget();
  void publish();
  void report_health() const;

  Office& office_;
  std::vector<coding::Candidate> candidates_;
  std::vector<coding::Holders> current_;
  std::vector<coding::Holders> target_;
  std::vector<std::pair<std::uint32_t, std::uint32_t>> arriving_;  // chunk, peer
  std::map<std::uint32_t, std::uint8_t> incoming_;
  MemberId origin_ = MemberId::Store;
  std::vector<std::uint32_t> chunks_held_;  // by each peer
  bool in_place_ = true;
};

}  // namespace shoal::engine
