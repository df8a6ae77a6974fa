#include "net/outbox.h"

#include <sys/socket.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "net/tls.h"

namespace shoal::net {
namespace {

constexpr std::size_t kTurnBytes = std::size_t{4} << 20;
constexpr std::size_t kPartsInWrite = 256;
// Enough to make system calls rare, and little enough to still be in the cache when it is sent.
constexpr std::size_t kSealedBytes = std::size_t{128} << 10;

}  // namespace

void Outbox::add_text(Bytes text) {
  filling_.text.insert(filling_.text.end(), text.begin(), text.end());
}

void Outbox::add_frame(const FramePrefix& prefix, Bytes header, Bytes inline_payload) {
  const auto pad = [this](Bytes part) {
    filling_.text.resize(filling_.text.size() + padded_size(part.size()) - part.size());
  };
  add_text(bytes_of(prefix));
  add_text(header);
  pad(header);
  if (inline_payload.empty()) return;
  filling_.inserts.push_back({filling_.text.size(), inline_payload});
  pad(inline_payload);
}

Bytes Outbox::take(Cursor& cursor, std::size_t limit) const {
  const bool more_inserts = cursor.insert < sending_.inserts.size();
  const std::size_t text_end =
      more_inserts ? sending_.inserts[cursor.insert].position : sending_.text.size();
  if (cursor.text < text_end || !more_inserts) {
    const Bytes text =
        Bytes(sending_.text).subspan(cursor.text, std::min(limit, text_end - cursor.text));
    cursor.text += text.size();
    return text;
  }
  const Bytes rest = sending_.inserts[cursor.insert].payload.subspan(cursor.payload);
  if (limit < rest.size()) {
    cursor.payload += limit;
    return rest.first(limit);
  }
  cursor.payload = 0;
  ++cursor.insert;
  return rest;
}

void Outbox::advance(std::size_t count) {
  while (count > 0) count -= take(sent_, count).size();
  if (sent_.text < sending_.text.size() || sent_.insert < sending_.inserts.size()) return;
  sending_.text.clear();
  sending_.inserts.clear();
  sent_ = {};
}

Outbox::Attempt Outbox::write_once(int socket) {
  std::array<iovec, kPartsInWrite> parts;
  msghdr message{.msg_iov = parts.data()};
  int flags = MSG_NOSIGNAL;
  std::size_t offered = 0;
  for (Cursor cursor = sent_; message.msg_iovlen < parts.size() && offered < kTurnBytes;) {
    const std::size_t insert = cursor.insert;
    const Bytes part = take(cursor);
    if (part.empty()) break;
    // Never the text, which is overwritten as soon as the socket has taken it.
    if (cursor.insert != insert && lender_.wants(part)) {
      if (offered == 0) return {part.size(), lender_.write(socket, part)};
      flags |= MSG_MORE;
      break;
    }
    parts[message.msg_iovlen++] = {const_cast<std::byte*>(part.data()), part.size()};
    offered += part.size();
  }
  return {offered, ::sendmsg(socket, &message, flags)};
}

int Outbox::write_to(int socket) {
  for (std::size_t total = 0; total < kTurnBytes && !empty();) {
    if (sending_.text.empty()) std::swap(sending_, filling_);
    const auto [offered, written] = write_once(socket);
    if (written < 0) return errno == EAGAIN || errno == EINTR ? 0 : errno;
    advance(written);
    if (std::cmp_less(written, offered)) break;
    total += offered;
  }
  return 0;
}

int Outbox::write_to(TlsStream& stream) {
  for (std::size_t total = 0;; total += kSealedBytes) {
    if (const int error = stream.flush(); error != 0) return error;
    if (stream.has_backlog() || empty() || total >= kTurnBytes) return 0;
    for (std::size_t room = kSealedBytes; room > 0 && !empty();) {
      if (sending_.text.empty()) std::swap(sending_, filling_);
      Cursor cursor = sent_;
      const Bytes part = take(cursor, room);
      if (!stream.seal(part)) return EPROTO;
      advance(part.size());
      room -= part.size();
    }
  }
}

}  // namespace shoal::net
