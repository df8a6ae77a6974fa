// Fills the servers: at the start from the first worker's script or from a snapshot, and later
// with a parameter that gets its first gradient.
#pragma once

#include <span>
#include <string_view>

#include "engine/keeper.h"
#include "engine/office.h"

namespace shoal::engine {

class Founder {
 public:
  Founder(Office& office, Keeper& keeper) : office_(office), keeper_(keeper) {}

  // Works towards a first ledger, and says whether it is ready. Throws shoal::Error, with the
  // reason for the user, if the job cannot start.
  bool found();
  [[nodiscard]] bool has_begun() const { return begun_; }

  // Whether the servers hold all these parameters. If not, sees to it that they will.
  bool hold(std::span<const std::uint32_t> parameters);

 private:
  bool begin_from_script();
  bool begin_from_snapshot();
  void follow_script(const wire::CharterT& script, wire::CharterT& stored);
  void begin(const wire::CharterT& charter, std::string_view place, wire::LedgerT ledger,
             MemberId origin);

  Office& office_;
  Keeper& keeper_;
  bool begun_ = false;
};

}  // namespace shoal::engine
