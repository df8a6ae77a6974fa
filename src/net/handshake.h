// How a connection becomes a link. Bytes in, bytes out; it has no socket and no clock.
//
//   hello    both ends: a magic word, the protocol's version, a fresh nonce
//   proof    HMAC-SHA256, under the token, of the prover's role and both nonces. The role keeps a
//            proof from being reflected. The listener proves only to a dialler that has, so a
//            stranger learns nothing to guess the token from; it refuses with a proof of zeros.
//   offer    both ends: where to find my shared file
//   answer   both ends: whether I could map yours
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "net/shared_file.h"

namespace shoal::net {

enum class Role : std::uint8_t { kDialler, kListener };

// Covers frames and messages alike: raise it when either changes.
inline constexpr std::uint64_t kProtocolVersion = 1;

struct Hello {
  std::array<char, 8> magic = {'S', 'H', 'O', 'A', 'L', 'N', 'E', 'T'};
  std::uint64_t version = kProtocolVersion;
  std::array<unsigned char, 32> nonce{};
};

class Handshake {
 public:
  // Without an `offer`, this end neither offers memory nor maps the peer's.
  Handshake(Role role, std::string token, std::optional<Offer> offer);

  // Where the next bytes from the peer go. It never reaches past the handshake's end.
  std::span<std::byte> space();
  // Throws Error, with the reason, if the peer is refused. The output should still be sent.
  void received(std::size_t count);
  std::vector<std::byte> take_output();

  [[nodiscard]] bool proved() const { return stage_ > Stage::kProof; }
  [[nodiscard]] bool done() const { return stage_ == Stage::kDone; }
  [[nodiscard]] bool peer_maps_ours() const { return done() && offer_ && answer_ != 0; }
  [[nodiscard]] const std::shared_ptr<PeerFile>& peer_file() const { return peer_file_; }

 private:
  enum class Stage : std::uint8_t { kHello, kProof, kOffer, kAnswer, kDone };
  using Proof = std::array<unsigned char, 32>;

  [[nodiscard]] Proof proof_of(Role prover) const;
  void say(Bytes bytes);
  void on_hello();
  void on_proof();
  void on_offer();

  Role role_;
  std::string token_;
  std::optional<Offer> offer_;
  Hello hello_;
  std::vector<std::byte> output_;

  Stage stage_ = Stage::kHello;
  std::size_t filled_ = 0;
  Hello peer_hello_;
  Proof peer_proof_{};
  Offer peer_offer_;
  std::uint64_t answer_ = 0;
  std::shared_ptr<PeerFile> peer_file_;
};

}  // namespace shoal::net
