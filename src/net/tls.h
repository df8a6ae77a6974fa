// TLS 1.3 over a link's socket, from OpenSSL. There are no certificates: the ends share a key, and
// an X25519 or P-256 exchange beside it keeps a recording secret even if the token leaks later.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "net/handshake.h"

struct ssl_st;
struct ssl_ctx_st;

namespace shoal::net {

// The settings that a transport's streams share. A job on one host never pays for making them.
class TlsContext {
 public:
  ssl_ctx_st* get();

 private:
  std::shared_ptr<ssl_ctx_st> context_;
};

class TlsStream {
 public:
  // AES-GCM is safe for about 2^24 records under one key, which a busy link sends within an hour.
  // A new key costs microseconds.
  static constexpr std::size_t kRecordsForKey = std::size_t{1} << 14;

  // The socket must outlive this. Throws Error if OpenSSL lacks something.
  TlsStream(TlsContext& context, Role role, const Digest& key, int socket);
  TlsStream(const TlsStream&) = delete;
  TlsStream& operator=(const TlsStream&) = delete;
  ~TlsStream();

  // These two return as recv() does, with EPROTO for a failure of TLS itself. shake() is positive
  // once the handshake is done. read() fills less than it could only if no more has arrived, or if
  // the stream has ended.
  int shake();
  ssize_t read(std::span<std::byte> first, std::span<std::byte> second);
  [[nodiscard]] bool ended() const { return ended_; }
  [[nodiscard]] const std::string& failure() const { return failure_; }

  // Encrypts all the bytes into the backlog. False if TLS has failed.
  bool seal(Bytes bytes);
  // Writes what the socket takes of the backlog. Returns 0, or the errno value of a failure.
  int flush();
  [[nodiscard]] bool has_backlog() const { return flushed_ < backlog_.size(); }

 private:
  struct Callbacks;

  void note_failure(int result);
  [[nodiscard]] int why_nothing() const;

  int socket_;
  Digest key_;
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> ssl_;

  std::vector<std::byte> backlog_;
  std::size_t flushed_ = 0;
  std::size_t records_ = 0;  // under the current key

  bool drained_ = false;  // during one call: the socket has no more
  bool ended_ = false;
  int error_ = 0;  // why it ended, as an errno value
  std::string failure_;
};

}  // namespace shoal::net
