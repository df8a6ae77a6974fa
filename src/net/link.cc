#include "net/link.h"

#include <sys/socket.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "base/error.h"

namespace shoal::net {
namespace {

constexpr Duration kClosingTime = std::chrono::seconds(5);
constexpr Duration kCheckInterval = std::chrono::seconds(2);
constexpr std::size_t kTurnBytes = std::size_t{4} << 20;
constexpr std::size_t kLongestFarewell = 200;

Time from_now(Duration span) { return std::chrono::steady_clock::now() + span; }

std::optional<Offer> offer_of(const LinkContext& context) {
  if (!context.options.shared_memory) return std::nullopt;
  // With nothing of its own to offer, a member can still read its peers' memory.
  return context.shared_file != nullptr ? context.shared_file->offer() : Offer{};
}

std::string printable(Bytes bytes) {
  std::string text(reinterpret_cast<const char*>(bytes.data()),
                   std::min(bytes.size(), kLongestFarewell));
  std::replace_if(
      text.begin(), text.end(), [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  return text;
}

}  // namespace

Ending ending_of(int error) {
  return means_peer_is_gone(error) ? Ending::kClosed : Ending::kUnreachable;
}

void report(Receiver& receiver, LinkId link, Ending ending, const std::string& reason) {
  switch (ending) {
    case Ending::kClosed:
      return receiver.on_closed(link, reason);
    case Ending::kRefused:
      return receiver.on_refused(link, reason);
    case Ending::kUnreachable:
      return receiver.on_unreachable(link, reason);
  }
}

Link::Link(LinkContext& context, LinkId id, Role role, Socket socket)
    : context_(context),
      id_(id),
      role_(role),
      socket_(std::move(socket)),
      handshake_(role, context.options.token, socket_.same_host ? offer_of(context) : std::nullopt),
      watch_(
          context.loop, socket_.descriptor.get(), [this] { on_readable(); }, [this] { write(); }),
      flush_(context.loop, [this] { write(); }),
      timer_(context.loop, [this] { on_time(); }) {
  outbox_.add_text(handshake_.take_output());
  write();
  watch_.await_readable();
  timer_.set(from_now(context.options.handshake_time));
}

bool Link::is_stranger() const {
  return role_ == Role::kListener && !handshake_.proved() && !finished_;
}

void Link::send(Bytes header, Bytes payload) {
  if (closing_ || finished_ || write_error_ != 0) return;
  if (!inbox_) {
    early_.push_back({{header.begin(), header.end()}, payload});
    return;
  }
  enqueue(header, payload);
  if (!awaiting_room_) flush_.schedule();
}

void Link::close() {
  if (closing_ || finished_) return;
  closing_ = true;
  timer_.set(from_now(kClosingTime));
  // At once, since the caller may be about to stop the loop.
  write();
}

void Link::fail(const std::string& reason, Ending ending) {
  if (finished_) return;
  const bool stranger = is_stranger();
  finished_ = true;
  context_.on_finished();
  if (closing_) return;
  const std::string text = fmt::format("{}: {}", socket_.address, reason);
  if (stranger) {
    context_.receiver.on_stranger(text);
  } else {
    report(context_.receiver, id_, ending, text);
  }
}

void Link::enqueue(Bytes header, Bytes payload) {
  FramePrefix prefix{.header_size = static_cast<std::uint32_t>(header.size()),
                     .payload_size = static_cast<std::uint32_t>(payload.size())};
  std::optional<std::uint64_t> offset;
  if (!payload.empty() && context_.shared_file != nullptr && handshake_.peer_maps_ours()) {
    offset = context_.shared_file->offset_of(payload);
  }
  if (offset && *offset % alignof(float) == 0) {
    prefix.kind = FrameKind::kShared;
    prefix.offset = *offset;
    outbox_.add_frame(prefix, header);
    context_.traffic.shared_bytes += payload.size();
  } else {
    outbox_.add_frame(prefix, header, payload);
    context_.traffic.socket_bytes += payload.size();
  }
}

void Link::write() {
  if (finished_ || write_error_ != 0) return;
  const int socket = socket_.descriptor.get();
  write_error_ = outbox_.write_to(socket);
  awaiting_room_ = write_error_ == 0 && !outbox_.empty();
  if (write_error_ != 0) {
    // The reading side reports it, after the frames that the peer sent before it went.
    ::shutdown(socket, SHUT_RDWR);
  } else if (awaiting_room_) {
    watch_.await_writable();
  } else if (closing_ && inbox_) {
    // Closing outright with unread input would reset the connection, and lose our last frames.
    ::shutdown(socket, SHUT_WR);
  }
}

void Link::on_readable() {
  if (!inbox_) read_handshake();
  if (inbox_) read_frames();
  if (!finished_) watch_.await_readable();
}

// Returns 0 if nothing has arrived, or if the link has ended.
std::size_t Link::read(std::span<std::byte> first, std::span<std::byte> second) {
  if (finished_) return 0;
  std::array<iovec, 2> parts{{{first.data(), first.size()}, {second.data(), second.size()}}};
  msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  const ssize_t count = ::recvmsg(socket_.descriptor.get(), &message, 0);
  if (count > 0) return count;
  const int read_error = count < 0 ? errno : 0;
  if (read_error == EAGAIN || read_error == EINTR) return 0;
  const int error = write_error_ != 0 ? write_error_ : read_error;
  if (error != 0 && error != EPIPE && error != ECONNRESET) {
    fail(describe_errno(error), ending_of(error));
  } else {
    fail(inbox_ ? "the peer closed the connection" : "the peer left during the handshake");
  }
  return 0;
}

void Link::read_handshake() {
  while (const std::size_t count = read(handshake_.space())) {
    std::optional<std::string> refusal;
    try {
      handshake_.received(count);
    } catch (const Error& error) {
      refusal = error.what();
    }
    outbox_.add_text(handshake_.take_output());
    write();
    if (refusal) return fail(*refusal, Ending::kRefused);
    if (handshake_.done()) return open();
  }
}

void Link::open() {
  inbox_.emplace(context_.pool, handshake_.peer_file());
  for (const EarlyFrame& frame : std::exchange(early_, {})) enqueue(frame.header, frame.payload);
  if (!closing_) timer_.set(from_now(kCheckInterval));
  write();
}

void Link::read_frames() {
  for (std::size_t total = 0; total < kTurnBytes;) {
    const auto [first, second] = inbox_->space();
    const std::size_t count = read(first, second);
    if (count == 0) return;
    if (!closing_) {
      inbox_->received(count);
      deliver_frames();
    }
    if (count < first.size() + second.size()) return;
    total += count;
  }
}

void Link::deliver_frames() {
  while (!closing_ && !finished_) {
    std::optional<Inbox::Frame> frame;
    try {
      frame = inbox_->next();
    } catch (const Error& error) {
      return refuse_frame(error.what());
    }
    if (!frame) return;
    if (frame->kind == FrameKind::kFarewell) {
      return fail("the peer refused what was sent: " + printable(frame->header));
    }
    context_.receiver.on_frame(id_, frame->header, std::move(frame->payload));
  }
}

void Link::refuse_frame(const std::string& reason) {
  outbox_.add_frame(
      {.kind = FrameKind::kFarewell, .header_size = static_cast<std::uint32_t>(reason.size())},
      std::as_bytes(std::span(reason)));
  // One try only: once the receiver has heard of the end, queued payloads are no longer ours.
  write();
  fail(reason);
}

void Link::on_time() {
  if (closing_) return fail("closed");
  if (!inbox_) {
    return fail(fmt::format("the handshake took more than {:g} s",
                            to_seconds(context_.options.handshake_time)),
                Ending::kUnreachable);
  }
  if (is_unreachable(socket_)) return fail("the peer's host does not answer", Ending::kUnreachable);
  timer_.set(from_now(kCheckInterval));
}

}  // namespace shoal::net
