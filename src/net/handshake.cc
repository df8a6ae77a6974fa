#include "net/handshake.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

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

}  // namespace

Handshake::Handshake(Role role, std::string token, std::optional<Offer> offer)
    : role_(role), token_(std::move(token)), offer_(offer), hello_{.nonce = random_bytes<32>()} {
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
  if (stage_ == Stage::kHello) on_hello();
  if (stage_ == Stage::kProof) on_proof();
  if (stage_ == Stage::kOffer) on_offer();
  stage_ = static_cast<Stage>(static_cast<int>(stage_) + 1);
  filled_ = 0;
}

std::vector<std::byte> Handshake::take_output() { return std::exchange(output_, {}); }

void Handshake::say(Bytes bytes) { output_.insert(output_.end(), bytes.begin(), bytes.end()); }

Handshake::Proof Handshake::proof_of(Role prover) const {
  const bool dialler = role_ == Role::kDialler;
  const struct {
    std::uint64_t prover;
    Hello dialler;
    Hello listener;
  } claim{static_cast<std::uint64_t>(prover), dialler ? hello_ : peer_hello_,
          dialler ? peer_hello_ : hello_};
  Proof proof{};
  if (HMAC(EVP_sha256(), token_.data(), static_cast<int>(token_.size()),
           reinterpret_cast<const unsigned char*>(&claim), sizeof claim, proof.data(),
           nullptr) == nullptr) {
    throw Error("OpenSSL cannot compute HMAC-SHA256");
  }
  return proof;
}

void Handshake::on_hello() {
  if (role_ == Role::kDialler) say(bytes_of(proof_of(Role::kDialler)));
}

void Handshake::on_proof() {
  const bool listener = role_ == Role::kListener;
  const Proof expected = proof_of(listener ? Role::kDialler : Role::kListener);
  const bool valid = CRYPTO_memcmp(expected.data(), peer_proof_.data(), expected.size()) == 0;
  if (listener) say(bytes_of(valid ? proof_of(Role::kListener) : Proof{}));
  if (!valid) throw Error("the peer has a different token, so it is not part of this job");
  say(bytes_of(offer_.value_or(Offer{})));
}

void Handshake::on_offer() {
  if (offer_) peer_file_ = PeerFile::open(peer_offer_);
  say(bytes_of(std::uint64_t{peer_file_ != nullptr}));
}

}  // namespace shoal::net
