// One connection, from its handshake to its end.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "net/buffer_pool.h"
#include "net/handshake.h"
#include "net/inbox.h"
#include "net/outbox.h"
#include "net/socket.h"
#include "net/strangers.h"
#include "net/tls.h"
#include "net/transport.h"
#include "net/watch.h"

namespace shoal::net {

// What the links of one transport have in common.
struct LinkContext {
  Loop& loop;
  Receiver& receiver;
  TransportOptions options;
  const SharedFile* shared_file = nullptr;
  // Asks the transport to destroy its finished links, once their callbacks have returned.
  std::function<void()> on_finished;
  BufferPool pool;
  Transport::Traffic traffic;
  TlsContext tls;
  StrangerReports strangers{receiver};
};

enum class Ending : std::uint8_t { kClosed, kRefused, kUnreachable };

Ending ending_of(int error);
void report(Receiver& receiver, LinkId link, Ending ending, const std::string& reason);

class Link {
 public:
  Link(LinkContext& context, LinkId id, Role role, Socket socket);

  void send(Bytes header, Bytes payload);
  void close();
  // Ends the link now, and tells the receiver.
  void fail(const std::string& reason, Ending ending);

  [[nodiscard]] bool is_stranger() const;
  [[nodiscard]] bool finished() const { return finished_; }

 private:
  static constexpr Duration kCheckInterval = std::chrono::seconds(2);

  struct EarlyFrame {
    std::vector<std::byte> header;
    Bytes payload;
  };

  // Until the link is open: link_opening.cc.
  void begin();
  void read_handshake();
  void shake_tls();
  void on_hang_up();
  void dial_again();
  void open();

  void enqueue(Bytes header, Bytes payload);
  void write();
  void on_readable();
  std::size_t read(std::span<std::byte> first, std::span<std::byte> second = {});
  void on_read_failure(int read_error);
  void read_frames();
  void deliver_frames();
  void refuse_frame(const std::string& reason);
  void on_time();

  LinkContext& context_;
  LinkId id_;
  Role role_;
  Socket socket_;
  std::optional<Handshake> handshake_;  // of the latest attempt
  std::optional<TlsStream> tls_;
  // Sent before the handshake had settled which way payloads go.
  std::vector<EarlyFrame> early_;
  Outbox outbox_;
  std::optional<Inbox> inbox_;  // present once the link is open

  bool closing_ = false;  // the receiver hears no more, and the link ends when the peer's side does
  bool finished_ = false;
  bool awaiting_room_ = false;
  int write_error_ = 0;
  int hang_ups_ = 0;
  Time deadline_;  // for opening, or for closing

  std::optional<Watch> watch_;  // absent between two attempts
  Deferred flush_;
  Deferred read_on_;
  Timer timer_;
};

}  // namespace shoal::net
