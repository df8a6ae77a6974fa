// Measures this host's link when the coordinator says so. Blocks go to helpers on several other
// hosts at once and come back, so the result is that of the slower direction, and no one helper's
// link limits it.
#pragma once

#include <cstdint>
#include <optional>

#include "engine/context.h"
#include "sync/gauge.h"

namespace shoal::engine {

class Prober {
 public:
  explicit Prober(Context& context) : context_(context) {}

  void interrupt() { gauge_.reset(); }
  void on_probe(const wire::ProbeT& order);
  void on_echo(MemberId from, const wire::EchoT& echo);

 private:
  void send_block(MemberId to, bool returning);

  Context& context_;
  net::Block block_;  // zeros, and never written again
  std::optional<sync::Gauge> gauge_;
  std::uint64_t under_way_ = 0;
};

}  // namespace shoal::engine
