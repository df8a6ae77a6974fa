#include "net/inbox.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"

namespace shoal::net {
namespace {

constexpr std::size_t kBulkBytes = std::size_t{32} << 10;
// One large payload tends to follow another, and what lands in staging is copied a second time.
constexpr std::size_t kLookAheadBytes = std::size_t{2} << 10;
constexpr std::size_t kKeptStagingBytes = std::size_t{1} << 20;

}  // namespace

Inbox::Inbox(BufferPool& pool, std::shared_ptr<PeerFile> peer_file)
    : pool_(pool), peer_file_(std::move(peer_file)) {}

std::array<std::span<std::byte>, 2> Inbox::space() {
  if (begin_ > 0) {
    std::memmove(staging_.data(), staging_.data() + begin_, end_ - begin_);
    end_ -= std::exchange(begin_, 0);
  }
  const std::size_t wanted = std::max(end_, head_size_) + kBulkBytes;
  if (staging_.size() < wanted) {
    staging_.resize(wanted + kBulkBytes);
  } else if (staging_.size() > wanted + kKeptStagingBytes) {
    staging_.resize(wanted);
    staging_.shrink_to_fit();
  }
  const std::size_t room = missing_.empty() ? wanted - end_ : kLookAheadBytes;
  return {missing_, std::span(staging_).subspan(end_, room)};
}

void Inbox::received(std::size_t count) {
  const std::size_t direct = std::min(count, missing_.size());
  missing_ = missing_.subspan(direct);
  end_ += count - direct;
}

FramePrefix Inbox::prefix() const {
  FramePrefix prefix;
  std::memcpy(&prefix, staging_.data() + begin_, sizeof prefix);
  if (prefix.kind < FrameKind::kInline || prefix.kind > FrameKind::kFarewell) {
    throw Error("a frame is of the unknown kind {}", static_cast<std::uint64_t>(prefix.kind));
  }
  check_frame_sizes(prefix.header_size, prefix.payload_size);
  return prefix;
}

std::optional<Inbox::Frame> Inbox::next() {
  if (end_ - begin_ < sizeof(FramePrefix)) return std::nullopt;
  const FramePrefix current = prefix();
  head_size_ = sizeof current + padded_size(current.header_size);
  if (end_ - begin_ < head_size_) return std::nullopt;

  const Bytes header = Bytes(staging_).subspan(begin_ + sizeof current, current.header_size);
  std::optional<Payload> payload =
      current.kind == FrameKind::kShared ? shared_payload(current) : inline_payload(current);
  if (!payload) return std::nullopt;
  begin_ += std::exchange(head_size_, 0);
  return Frame{current.kind, header, std::move(*payload)};
}

Payload Inbox::shared_payload(const FramePrefix& prefix) {
  if (!peer_file_) throw Error("a frame points into memory that its sender does not share");
  const std::optional<Bytes> bytes = peer_file_->view(prefix.offset, prefix.payload_size);
  if (!bytes || prefix.offset % alignof(float) != 0) {
    throw Error("a frame points to {} bytes at offset {}, where its sender shares no tensor",
                prefix.payload_size, prefix.offset);
  }
  return {*bytes, peer_file_};
}

std::optional<Payload> Inbox::inline_payload(const FramePrefix& prefix) {
  if (prefix.payload_size == 0) return Payload{};
  if (!payload_.keep_alive) {
    payload_ = pool_.take(padded_size(prefix.payload_size));
    const std::size_t start = begin_ + head_size_;
    const std::size_t staged = std::min(end_ - start, payload_.bytes.size());
    std::memcpy(payload_.bytes.data(), staging_.data() + start, staged);
    missing_ = payload_.bytes.subspan(staged);
    if (missing_.empty()) {
      begin_ += staged;
    } else {
      end_ = start;
    }
  }
  if (!missing_.empty()) return std::nullopt;
  return Payload{payload_.bytes.first(prefix.payload_size), std::move(payload_.keep_alive)};
}

}  // namespace shoal::net
