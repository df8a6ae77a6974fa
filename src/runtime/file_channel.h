// A link that a thread uses with blocking calls, so that it may wait for its disk in between while
// the loop serves the other links.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>

#include "net/transport.h"

namespace shoal::runtime {

struct FileNote {
  enum class Kind : std::uint64_t {
    kAlive,   // only says that the process runs
    kFetch,   // text: the name
    kStore,   // text: the name
    kReady,   // the receiver lacks the file
    kSize,    // number: the file's bytes
    kPart,    // number: the payload's fingerprint
    kTaken,   // one more part is written
    kDone,    // the receiver has the file
    kFailed,  // text: the reason
  };

  Kind kind = Kind::kAlive;
  std::uint64_t number = 0;
  std::string text;
  net::Payload payload;  // when sent, it must lie in the exchange's arena
};

// Parts that may be on their way at once.
inline constexpr std::size_t kFileWindow = 8;

class FileExchange;

class FileChannel : public std::enable_shared_from_this<FileChannel> {
 public:
  explicit FileChannel(FileExchange& exchange) : exchange_(exchange) {}

  void send(FileNote note);
  // Throws Error if the peer has failed, the link has ended, or nothing comes for long.
  FileNote receive(const std::stop_token& stop);
  void close();

  net::Arena& arena();

 private:
  friend class FileExchange;
  // Returns false if the peer has sent more than it may.
  bool deliver(FileNote note);
  void end(const std::string& reason);

  FileExchange& exchange_;
  net::LinkId link_{};  // these two belong to the loop
  int quiet_beats_ = 0;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<FileNote> notes_;
  std::optional<std::string> ended_;
};

// A transport on a thread of its own. It must outlive the use of its channels.
class FileExchange : private net::Receiver {
 public:
  using Accept = std::function<void(std::shared_ptr<FileChannel>)>;

  explicit FileExchange(net::TransportOptions options);
  // `accept` is called on the exchange's thread.
  FileExchange(net::TransportOptions options, const net::ListenOptions& listen, Accept accept);
  ~FileExchange() override;

  [[nodiscard]] const std::string& address() const { return address_; }
  std::shared_ptr<FileChannel> connect(const std::string& address);

 private:
  friend class FileChannel;
  void start();
  void send(net::LinkId link, const FileNote& note);
  void close(net::LinkId link, const std::string& reason);
  void beat();

  void on_frame(net::LinkId link, Bytes header, net::Payload payload) override;
  void on_closed(net::LinkId link, const std::string& reason) override { close(link, reason); }
  void on_stranger(const std::string& /*reason*/) override {}

  net::Loop loop_;
  net::Arena arena_;
  net::Transport transport_;
  net::Timer timer_{loop_, [this] { beat(); }};
  std::map<net::LinkId, std::shared_ptr<FileChannel>> channels_;
  Accept accept_;
  std::string address_;
  std::jthread thread_;
};

}  // namespace shoal::runtime
