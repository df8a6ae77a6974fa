#include "engine/pusher.h"

#include <algorithm>
#include <set>

namespace shoal::engine {

void Pusher::push(const wire::Share& share, const GradientArray& gradient) {
  Outgoing& state = outgoing(share);
  replace(state, gradient.parameter, gradient.values);
  send_parameter(share.id(), state, gradient.parameter);
}

void Pusher::seal(wire::SealedT sealed, std::span<const GradientArray> gradients) {
  Outgoing& state = outgoing(sealed.share);
  for (const GradientArray& gradient : gradients) {
    if (!gradient.as_pushed || !state.gradients.contains(gradient.parameter)) {
      replace(state, gradient.parameter, gradient.values);
    }
  }
  if (state.gradients.size() != gradients.size()) {
    std::set<std::uint32_t> kept;
    for (const GradientArray& gradient : gradients) kept.insert(gradient.parameter);
    for (const auto& entry : state.gradients) {
      if (!kept.contains(entry.first)) replace(state, entry.first, {});
    }
  }
  state.sealed = std::move(sealed);
  send_all(state.sealed->share.id(), state);
  context_.tell_coordinator(*state.sealed);
}

void Pusher::on_view() {
  collectors_.clear();
  for (auto& [id, share] : shares_) {
    std::ranges::fill(share.sent_to, MemberId::Store);
    if (share.sealed) context_.tell_coordinator(*share.sealed);
  }
}

void Pusher::on_placement() {
  std::set<MemberId> collectors;
  const std::uint32_t host = context_.my_host();
  for (std::uint32_t chunk = 0; chunk < context_.layout.chunk_count(); ++chunk) {
    collectors.insert(context_.routes.collector(chunk, host));
  }
  collectors.erase(MemberId::Store);
  collectors_.assign(collectors.begin(), collectors.end());
  for (auto& [id, share] : shares_) send_all(id, share);
}

void Pusher::on_ledger() {
  std::erase_if(shares_,
                [&](const auto& entry) { return entry.second.turn < context_.ledger->turn; });
}

void Pusher::clear() {
  shares_.clear();
  collectors_.clear();
}

Pusher::Outgoing& Pusher::outgoing(const wire::Share& share) {
  Outgoing& state = shares_[share.id()];
  state.turn = share.turn();
  state.sent_to.resize(context_.layout.chunk_count(), MemberId::Store);
  return state;
}

void Pusher::replace(Outgoing& share, std::uint32_t parameter,
                     std::span<const float> values) const {
  ensure(values.empty() || values.size() == context_.layout.elements(parameter),
         "a gradient is as long as its parameter");
  share.gradients[parameter] = values;
  context_.layout.for_chunks(parameter,
                             [&](std::uint32_t chunk) { share.sent_to[chunk] = MemberId::Store; });
}

void Pusher::send_parameter(ShareId id, Outgoing& share, std::uint32_t parameter) const {
  if (collectors_.empty()) return;
  const std::span<const float> values = share.gradients.at(parameter);
  const std::uint32_t host = context_.my_host();
  context_.layout.for_chunks(parameter, [&](std::uint32_t chunk) {
    const MemberId collector = context_.routes.collector(chunk, host);
    if (collector == MemberId::Store || collector == share.sent_to[chunk]) return;
    share.sent_to[chunk] = collector;
    context_.send(collector, wire::GradientT{{}, id, share.turn, chunk},
                  values.empty() ? Bytes{} : as_bytes(context_.layout.chunk(chunk).of(values)));
  });
}

void Pusher::send_all(ShareId id, Outgoing& share) const {
  for (const auto& entry : share.gradients) send_parameter(id, share, entry.first);
  if (!share.sealed) return;
  for (const MemberId collector : collectors_) {
    context_.send(collector, wire::FlushedT{{}, id, share.turn, context_.placement.serial});
  }
}

}  // namespace shoal::engine
