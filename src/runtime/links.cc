#include "runtime/links.h"

#include <vector>

namespace shoal::runtime {

Links::Links(net::Loop& loop, net::Arena& arena, net::TransportOptions options)
    : transport_(loop, arena, *this, std::move(options)) {}

void Links::start(engine::Member& member, const std::string& store_address) {
  member_ = &member;
  const net::LinkId link = transport_.connect(store_address);
  sending_[MemberId::Store] = link;
  peers_[link] = MemberId::Store;
}

void Links::use_view(const wire::ViewT& view) {
  const bool fenced = view.you == MemberId::Store;
  if (fenced) fenced_in_view_ = store_view_;
  addresses_.clear();
  for (const wire::MemberInfoT& member : view.members) {
    addresses_[member.id] = member.address;
    youngest_seen_ = std::max(youngest_seen_, member.id);
  }
  std::vector<net::LinkId> useless;
  for (const auto& [link, peer] : peers_) {
    const bool gone = peer <= youngest_seen_ && !addresses_.contains(peer);
    if (peer != MemberId::Store && (fenced || gone)) useless.push_back(link);
  }
  for (const net::LinkId link : useless) {
    transport_.close(link);
    forget(link);
  }
}

void Links::send(MemberId to, const Message& message, Bytes payload) {
  auto link = sending_.find(to);
  if (link == sending_.end()) {
    const auto address = addresses_.find(to);
    if (address == addresses_.end()) return;
    link = sending_.emplace(to, transport_.connect(address->second)).first;
    peers_[link->second] = to;
  }
  transport_.send(link->second, encode(message, builder_), payload);
}

void Links::on_frame(net::LinkId link, Bytes header, net::Payload payload) {
  std::optional<Message> message = decode(header);
  const auto known = peers_.find(link);
  const bool genuine = message && (known == peers_.end() ? message->from != MemberId::Store
                                                         : message->from == known->second);
  if (!genuine) {
    member_->warn("closed a link on which a malformed message came");
    transport_.close(link);
    return on_closed(link, "it sent a malformed message");
  }
  if (message->from == MemberId::Store) {
    store_view_ = message->view;
  } else if (message->view < fenced_in_view_) {
    return;
  } else if (known == peers_.end()) {
    peers_[link] = message->from;
    sending_.emplace(message->from, link);
  }
  member_->on_message(std::move(*message), std::move(payload));
}

void Links::on_closed(net::LinkId link, const std::string& reason) {
  const auto known = peers_.find(link);
  if (known == peers_.end()) return;
  const MemberId peer = known->second;
  forget(link);
  member_->on_link_lost(peer, reason);
}

void Links::on_stranger(const std::string& reason) {
  member_->warn("turned away a connection: " + reason);
}

void Links::forget(net::LinkId link) {
  peers_.erase(link);
  std::erase_if(sending_, [&](const auto& entry) { return entry.second == link; });
}

}  // namespace shoal::runtime
