#include "net/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "base/error.h"

namespace shoal::net {
namespace {

// A shared key belongs to one hash, and so to the suites that have it. This is the fastest.
constexpr const char* kSuite = "TLS_AES_128_GCM_SHA256";
constexpr std::array<unsigned char, 2> kSuiteCode = {0x13, 0x01};
constexpr std::array<unsigned char, 5> kKeyName = {'s', 'h', 'o', 'a', 'l'};
// OpenSSL reads this much ahead, in place of two system calls for each record.
constexpr std::size_t kReadAheadBytes = std::size_t{128} << 10;

std::string take_openssl_reason() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "OpenSSL gives no reason";
}

void require(bool done) {
  if (!done) throw Error("OpenSSL cannot set up TLS 1.3: {}", take_openssl_reason());
}

}  // namespace

// OpenSSL's own socket writer would make a system call for each record, and raise SIGPIPE.
struct TlsStream::Callbacks {
  static int write(BIO* bio, const char* data, int size) {
    std::vector<std::byte>& backlog = static_cast<TlsStream*>(BIO_get_data(bio))->backlog_;
    const auto* bytes = reinterpret_cast<const std::byte*>(data);
    backlog.insert(backlog.end(), bytes, bytes + size);
    return size;
  }

  // OpenSSL is only ever told to wait. The stream knows of the socket's end without it.
  static int read(BIO* bio, char* data, int size) {
    TlsStream& stream = *static_cast<TlsStream*>(BIO_get_data(bio));
    BIO_clear_retry_flags(bio);
    if (!stream.drained_ && !stream.ended_) {
      const ssize_t count = ::recv(stream.socket_, data, size, 0);
      stream.drained_ = count < size;
      if (count > 0) return static_cast<int>(count);
      if (count == 0 || (errno != EAGAIN && errno != EINTR)) {
        stream.ended_ = true;
        stream.error_ = count == 0 ? 0 : errno;
      }
    }
    BIO_set_retry_read(bio);
    return -1;
  }

  static long control(BIO* /*bio*/, int command, long /*number*/, void* /*pointer*/) {
    return command == BIO_CTRL_FLUSH ? 1 : 0;
  }

  static const BIO_METHOD* method() {
    static const BIO_METHOD* const made = [] {
      BIO_METHOD* method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "link");
      require(method != nullptr);
      BIO_meth_set_write(method, write);
      BIO_meth_set_read(method, read);
      BIO_meth_set_ctrl(method, control);
      return method;
    }();
    return made;
  }

  static int find_key(SSL* ssl, const unsigned char* /*name*/, std::size_t /*size*/,
                      SSL_SESSION** found) {
    const Digest& key = static_cast<TlsStream*>(SSL_get_app_data(ssl))->key_;
    const SSL_CIPHER* suite = SSL_CIPHER_find(ssl, kSuiteCode.data());
    SSL_SESSION* session = SSL_SESSION_new();
    if (session == nullptr || suite == nullptr ||
        SSL_SESSION_set1_master_key(session, key.data(), key.size()) != 1 ||
        SSL_SESSION_set_cipher(session, suite) != 1 ||
        SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION) != 1) {
      SSL_SESSION_free(session);
      return 0;
    }
    *found = session;
    return 1;
  }

  static int offer_key(SSL* ssl, const EVP_MD* /*hash*/, const unsigned char** name,
                       std::size_t* size, SSL_SESSION** session) {
    *name = kKeyName.data();
    *size = kKeyName.size();
    return find_key(ssl, *name, *size, session);
  }
};

SSL_CTX* TlsContext::get() {
  if (context_) return context_.get();
  std::shared_ptr<SSL_CTX> made(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  SSL_CTX* context = made.get();
  require(context != nullptr && SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) == 1 &&
          SSL_CTX_set_max_proto_version(context, TLS1_3_VERSION) == 1 &&
          SSL_CTX_set_ciphersuites(context, kSuite) == 1 &&
          // OpenSSL in FIPS mode may have only the second.
          (SSL_CTX_set1_groups_list(context, "X25519:P-256") == 1 ||
           SSL_CTX_set1_groups_list(context, "P-256") == 1));
  // The system's configuration may have set the first.
  SSL_CTX_clear_options(context, SSL_OP_ALLOW_NO_DHE_KEX | SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_read_ahead(context, 1);
  SSL_CTX_set_default_read_buffer_len(context, kReadAheadBytes);
  context_ = std::move(made);
  return context;
}

TlsStream::TlsStream(TlsContext& context, Role role, const Digest& key, int socket)
    : socket_(socket), key_(key), ssl_(SSL_new(context.get()), SSL_free) {
  require(ssl_ != nullptr);
  SSL* ssl = ssl_.get();
  BIO* bio = BIO_new(Callbacks::method());
  require(bio != nullptr);
  BIO_set_data(bio, this);
  BIO_set_init(bio, 1);
  SSL_set_bio(ssl, bio, bio);
  SSL_set_app_data(ssl, this);
  if (role == Role::kDialler) {
    // No authority is trusted, so a listener cannot show a certificate in place of the key.
    SSL_set_verify(ssl, SSL_VERIFY_PEER, nullptr);
    SSL_set_psk_use_session_callback(ssl, Callbacks::offer_key);
    SSL_set_connect_state(ssl);
  } else {
    SSL_set_psk_find_session_callback(ssl, Callbacks::find_key);
    SSL_set_accept_state(ssl);
  }
}

TlsStream::~TlsStream() { OPENSSL_cleanse(key_.data(), key_.size()); }

int TlsStream::shake() {
  drained_ = false;
  ERR_clear_error();
  const int result = SSL_do_handshake(ssl_.get());
  if (result != 1) {
    note_failure(result);
    return why_nothing();
  }
  ensure(SSL_session_reused(ssl_.get()) == 1, "a TLS handshake can only succeed with the key");
  return 1;
}

ssize_t TlsStream::read(std::span<std::byte> first, std::span<std::byte> second) {
  drained_ = false;
  ERR_clear_error();
  ssize_t total = 0;
  for (std::span<std::byte> room : {first, second}) {
    while (!room.empty()) {
      std::size_t count = 0;
      if (!failure_.empty() || SSL_read_ex(ssl_.get(), room.data(), room.size(), &count) != 1) {
        note_failure(0);
        return total > 0 ? total : why_nothing();
      }
      room = room.subspan(count);
      total += static_cast<ssize_t>(count);
    }
  }
  return total;
}

bool TlsStream::seal(Bytes bytes) {
  if (records_ >= kRecordsForKey) {
    records_ = 0;
    if (SSL_key_update(ssl_.get(), SSL_KEY_UPDATE_NOT_REQUESTED) != 1) {
      note_failure(0);
      return false;
    }
  }
  records_ += (bytes.size() + SSL3_RT_MAX_PLAIN_LENGTH - 1) / SSL3_RT_MAX_PLAIN_LENGTH;
  std::size_t count = 0;
  if (SSL_write_ex(ssl_.get(), bytes.data(), bytes.size(), &count) == 1) return true;
  note_failure(0);
  return false;
}

int TlsStream::flush() {
  if (!has_backlog()) return 0;
  const ssize_t count =
      ::send(socket_, backlog_.data() + flushed_, backlog_.size() - flushed_, MSG_NOSIGNAL);
  if (count < 0) return errno == EAGAIN || errno == EINTR ? 0 : errno;
  flushed_ += count;
  if (!has_backlog()) {
    backlog_.clear();
    flushed_ = 0;
  }
  return 0;
}

void TlsStream::note_failure(int result) {
  if (!failure_.empty() || SSL_get_error(ssl_.get(), result) == SSL_ERROR_WANT_READ) return;
  failure_ = take_openssl_reason();
  ended_ = true;
  error_ = EPROTO;
}

int TlsStream::why_nothing() const {
  errno = ended_ ? error_ : EAGAIN;
  return errno == 0 ? 0 : -1;
}

}  // namespace shoal::net
