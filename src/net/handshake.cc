#include "net/handshake.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

#include <cstring>
#include <type_traits>
#include <utility>

#include "base/error.h"
#include "net/frame.h"
#include "net/random.h"

namespace shoal::net {
namespace {

template <class Plain>
std::span<std::byte> writable(Plain& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

Digest digest_of(const std::string& text) {
  Digest digest{};
  if (SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data()) ==
      nullptr) {
    throw Error("OpenSSL cannot compute SHA-256");
  }
  return digest;
}

Terms terms_of(const TransportOptions& options, const std::string& local_route) {
  Terms terms{.job = digest_of(options.job), .plaintext = options.plaintext};
  options.job.copy(terms.job_name.data(), terms.job_name.size());
  if (!local_route.empty() && !options.always_remote) terms.local_route = digest_of(local_route);
  return terms;
}

std::string job_of(const Terms& terms) {
  const std::span name(terms.job_name.data(),
                       ::strnlen(terms.job_name.data(), terms.job_name.size()));
  if (name.empty()) return "a job with no name";
  return fmt::format("the job \"{}\"", printable(std::as_bytes(name)));
}

Way agree(const Terms& ours, const Terms& theirs) {
  if (ours.job != theirs.job) {
    throw Error("the peer belongs to {}, and this process to {}", job_of(theirs), job_of(ours));
  }
  // Both ends of a tunnel or a relay see loopback, but not the same connection.
  if (ours.local_route != Digest{} && ours.local_route == theirs.local_route) return Way::kLocal;
  if (ours.plaintext != theirs.plaintext) {
    throw Error(
        "{} asks for plain text and {} for encryption; give --plaintext on every host or on none",
        ours.plaintext != 0 ? "this process" : "the peer",
        ours.plaintext != 0 ? "the peer" : "this process");
  }
  return ours.plaintext != 0 ? Way::kPlain : Way::kEncrypted;
}

}  // namespace

Handshake::Handshake(Role role, const TransportOptions& options, const std::string& local_route,
                     std::optional<Offer> offer)
    : role_(role),
      token_(options.token),
      offer_(offer),
      hello_{.nonce = random_bytes<32>()},
      terms_(terms_of(options, local_route)) {
  say(bytes_of(hello_));
}

std::span<std::byte> Handshake::space() {
  switch (stage_) {
    case Stage::kHello:
      return writable(peer_hello_).subspan(filled_);
    case Stage::kProof:
      return writable(peer_proof_).subspan(filled_);
    case Stage::kOffer:
      return writable(peer_offer_).subspan(filled_);
    case Stage::kAnswer:
      return writable(answer_).subspan(filled_);
    case Stage::kDone:
      break;
  }
  return {};
}

void Handshake::received(std::size_t count) {
  filled_ += count;
  // The peer's hello overwrites a valid one, so a first wrong byte shows without waiting for more.
  if (peer_hello_.magic != hello_.magic) throw Error("the peer does not speak Shoal's protocol");
  if (peer_hello_.version != hello_.version && filled_ >= offsetof(Hello, nonce)) {
    throw Error(
        "the peer speaks protocol version {} and this process version {}; install the same "
        "release of Shoal on both",
        peer_hello_.version, hello_.version);
  }
  if (!space().empty()) return;
  if (stage_ == Stage::kHello) {
    stage_ = on_hello();
  } else if (stage_ == Stage::kProof) {
    stage_ = on_proof();
  } else {
    stage_ = stage_ == Stage::kOffer ? on_offer() : Stage::kDone;
  }
  filled_ = 0;
}

std::vector<std::byte> Handshake::take_output() { return std::exchange(output_, {}); }

void Handshake::say(Bytes bytes) { output_.insert(output_.end(), bytes.begin(), bytes.end()); }

Digest Handshake::key() const { return sign(Purpose::kKey, {}); }

Digest Handshake::sign(Purpose purpose, const Terms& terms) const {
  const bool dialler = role_ == Role::kDialler;
  const struct {
    std::uint64_t purpose;
    Hello dialler;
    Hello listener;
    Terms terms;
  } claim{static_cast<std::uint64_t>(purpose), dialler ? hello_ : peer_hello_,
          dialler ? peer_hello_ : hello_, terms};
  static_assert(std::has_unique_object_representations_v<decltype(claim)>);
  Digest signature{};
  if (HMAC(EVP_sha256(), token_.data(), static_cast<int>(token_.size()),
           reinterpret_cast<const unsigned char*>(&claim), sizeof claim, signature.data(),
           nullptr) == nullptr) {
    throw Error("OpenSSL cannot compute HMAC-SHA256");
  }
  return signature;
}

Handshake::Stage Handshake::on_hello() {
  if (token_.empty() && terms_.local_route == Digest{}) {
    throw Error("this process has no token, and links between hosts need one");
  }
  if (role_ == Role::kDialler) say(bytes_of(Proof{terms_, sign(Purpose::kDiallersProof, terms_)}));
  return Stage::kProof;
}

Handshake::Stage Handshake::on_proof() {
  const bool listener = role_ == Role::kListener;
  const Digest expected =
      sign(listener ? Purpose::kDiallersProof : Purpose::kListenersProof, peer_proof_.terms);
  const bool valid =
      CRYPTO_memcmp(expected.data(), peer_proof_.signature.data(), expected.size()) == 0;
  if (listener) {
    say(bytes_of(valid ? Proof{terms_, sign(Purpose::kListenersProof, terms_)} : Proof{}));
  }
  if (!valid) throw Error("the peer has a different token, so it is not part of this job");
  way_ = agree(terms_, peer_proof_.terms);
  if (way_ != Way::kLocal) return Stage::kDone;
  say(bytes_of(offer_.value_or(Offer{})));
  return Stage::kOffer;
}

Handshake::Stage Handshake::on_offer() {
  if (offer_) peer_file_ = PeerFile::open(peer_offer_);
  say(bytes_of(std::uint64_t{peer_file_ != nullptr}));
  return Stage::kAnswer;
}

}  // namespace shoal::net
