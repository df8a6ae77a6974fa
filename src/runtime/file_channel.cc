#include "runtime/file_channel.h"

#include <cstring>
#include <utility>

#include "base/error.h"

namespace shoal::runtime {
namespace {

constexpr std::chrono::seconds kFileBeat{2};
constexpr int kMostQuietBeats = 15;
// For a peer that lives: its disk may be syncing many gigabytes, or others may be served first.
constexpr std::chrono::minutes kFilePatience{10};
constexpr std::size_t kLongestNoteText = 2000;

struct NoteHead {
  FileNote::Kind kind;
  std::uint64_t number;
};

net::TransportOptions over_sockets(net::TransportOptions options) {
  options.shared_memory = false;
  return options;
}

}  // namespace

void FileChannel::send(FileNote note) {
  exchange_.loop_.post([self = shared_from_this(), note = std::move(note)] {
    self->exchange_.send(self->link_, note);
  });
}

FileNote FileChannel::receive(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, stop, kFilePatience, [this] { return !notes_.empty() || ended_; });
  if (stop.stop_requested()) throw Error("the transfer was stopped");
  if (notes_.empty()) {
    if (ended_) throw Error("{}", *ended_);
    throw Error("the other host made no progress for {} minutes", kFilePatience.count());
  }
  FileNote note = std::move(notes_.front());
  notes_.pop_front();
  if (note.kind == FileNote::Kind::kFailed) throw Error("on the other host, {}", note.text);
  return note;
}

void FileChannel::close() {
  exchange_.loop_.post(
      [self = shared_from_this()] { self->exchange_.close(self->link_, "the link was closed"); });
}

net::Arena& FileChannel::arena() { return exchange_.arena_; }

bool FileChannel::deliver(FileNote note) {
  const std::lock_guard lock(mutex_);
  // Beside the parts, there is room for the note before them and the note after.
  if (notes_.size() >= kFileWindow + 2) return false;
  notes_.push_back(std::move(note));
  changed_.notify_one();
  return true;
}

void FileChannel::end(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  ended_ = reason;
  changed_.notify_one();
}

FileExchange::FileExchange(net::TransportOptions options)
    : transport_(loop_, arena_, *this, over_sockets(std::move(options))) {
  start();
}

FileExchange::FileExchange(net::TransportOptions options, const net::ListenOptions& listen,
                           Accept accept)
    : transport_(loop_, arena_, *this, over_sockets(std::move(options))),
      accept_(std::move(accept)),
      address_(transport_.listen(listen)) {
  start();
}

// As a task, so that what was sent before goes out first.
FileExchange::~FileExchange() {
  loop_.post([this] { loop_.stop(); });
}

void FileExchange::start() {
  beat();
  thread_ = std::jthread([this] { loop_.run(); });
}

std::shared_ptr<FileChannel> FileExchange::connect(const std::string& address) {
  auto channel = std::make_shared<FileChannel>(*this);
  loop_.post([this, channel, address] {
    channel->link_ = transport_.connect(address);
    channels_[channel->link_] = channel;
  });
  return channel;
}

void FileExchange::send(net::LinkId link, const FileNote& note) {
  const NoteHead head{note.kind, note.number};
  const std::string header = std::string(reinterpret_cast<const char*>(&head), sizeof head) +
                             note.text.substr(0, kLongestNoteText);
  transport_.send(link, std::as_bytes(std::span(header)), note.payload.bytes);
}

void FileExchange::close(net::LinkId link, const std::string& reason) {
  transport_.close(link);
  if (const auto entry = channels_.extract(link)) entry.mapped()->end(reason);
}

// The transport notices a host that has gone, but not a process that is stopped.
void FileExchange::beat() {
  for (auto next = channels_.begin(); next != channels_.end();) {
    const auto [link, channel] = *next++;
    if (++channel->quiet_beats_ <= kMostQuietBeats) {
      send(link, {});
    } else {
      close(link, fmt::format("the other host was silent for {} s",
                              (kFileBeat * kMostQuietBeats).count()));
    }
  }
  timer_.set(std::chrono::steady_clock::now() + kFileBeat);
}

void FileExchange::on_frame(net::LinkId link, Bytes header, net::Payload payload) {
  NoteHead head{};
  if (header.size() < sizeof head || header.size() > sizeof head + kLongestNoteText) {
    return close(link, "the peer does not serve files");
  }
  std::memcpy(&head, header.data(), sizeof head);
  std::shared_ptr<FileChannel>& channel = channels_[link];
  if (!channel) {
    channel = std::make_shared<FileChannel>(*this);
    channel->link_ = link;
    accept_(channel);
  }
  channel->quiet_beats_ = 0;
  if (head.kind == FileNote::Kind::kAlive) return;
  std::string text(reinterpret_cast<const char*>(header.data()) + sizeof head,
                   header.size() - sizeof head);
  if (!channel->deliver({head.kind, head.number, std::move(text), std::move(payload)})) {
    close(link, "the other host sent more than was asked for");
  }
}

}  // namespace shoal::runtime
