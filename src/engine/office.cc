#include "engine/office.h"

#include <algorithm>

namespace shoal::engine {
namespace {

constexpr Duration kChoreTime = std::chrono::seconds(120);

}  // namespace

Office::Office(Context& member) : context(member) {
  for (const wire::MemberInfoT& info : context.view.members) peers.push_back({.info = info});
}

Peer* Office::find(MemberId id) {
  const auto found = std::ranges::lower_bound(peers, id, {}, [](auto& p) { return p.info.id; });
  return found != peers.end() && found->info.id == id ? &*found : nullptr;
}

void Office::adopt_charter(wire::CharterT adopted) {
  layout = Layout(adopted);
  charter = adopted;
  broadcast(std::move(adopted));
}

void Office::publish() {
  ++ledger.serial;
  dirty = false;
  pins += peers.size();
  broadcast(ledger);
}

void Office::answer(Peer& peer, wire::AnswerT answer) {
  if (founded && dirty) publish();
  if (answer.load != wire::Load::Nothing) {
    ++pins;
    if (peer.loaded_step != ledger.step) peer.replica_bytes = 0;
    peer.loaded_step = ledger.step;
    peer.drifted = false;
  }
  answer.request = peer.request.id;
  peer.active_at = now();
  peer.request = answered(peer.request);
  peer.expected_until = std::max(peer.expected_until, now() + kSlack);
  context.send(peer.info.id, std::move(answer));
}

void Office::give_chore(Peer& peer, wire::AnswerT chore) {
  answer(peer, std::move(chore));
  peer.chore_until = peer.expected_until = now() + kChoreTime;
}

bool Office::chore_pending() {
  Time latest{};
  for (const Peer& peer : peers) latest = std::max(latest, peer.chore_until);
  if (latest <= now()) return false;
  context.host.wake_at(latest);
  return true;
}

}  // namespace shoal::engine
