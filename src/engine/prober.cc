#include "engine/prober.h"

#include <algorithm>

namespace shoal::engine {

void Prober::on_probe(const wire::ProbeT& order) {
  const auto is_known = [&](MemberId helper) { return context_.topology->contains(helper); };
  if (order.helpers.empty() || !std::ranges::all_of(order.helpers, is_known)) {
    throw Error("it needs helpers that are in the view");
  }
  gauge_.emplace(context_.host.now());
  for (under_way_ = 0; under_way_ < gauge_->window(); ++under_way_) {
    send_block(order.helpers[under_way_ % order.helpers.size()], false);
  }
}

void Prober::on_echo(MemberId from, const wire::EchoT& echo) {
  if (!echo.returning) return send_block(from, true);
  if (!gauge_) throw Error("no probe is under way");
  gauge_->on_block(context_.host.now());
  // Whoever answers gets the next blocks, so a slow helper is sent few.
  for (--under_way_; under_way_ < gauge_->window(); ++under_way_) send_block(from, false);
  if (under_way_ > 0) return;
  const auto size = static_cast<double>(block_.bytes().size());
  context_.tell_coordinator(wire::ProbedT{{}, gauge_->blocks_a_second() * size});
  gauge_.reset();
}

void Prober::send_block(MemberId to, bool returning) {
  if (!context_.charter) throw Error("the job has not begun");
  // An eighth of a chunk: small enough for a slow link, and few messages on a fast one.
  if (!block_) {
    block_ = context_.zeros(std::max(context_.charter->chunk_elements / 8, 4U) * sizeof(float));
  }
  context_.send(to, wire::EchoT{{}, returning}, block_.bytes());
}

}  // namespace shoal::engine
