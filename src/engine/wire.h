// Messages as values, their bytes, and the seam through which protocol code sends them.
#pragma once

#include <optional>
#include <span>
#include <utility>

#include "base/bytes.h"
#include "base/time.h"
#include "engine/messages_generated.h"

namespace shoal {

using wire::MemberId;
using wire::ShareId;
using Message = wire::EnvelopeT;

inline constexpr std::uint64_t kNoLimit = ~std::uint64_t{0};

inline std::uint32_t number_of(MemberId member) { return static_cast<std::uint32_t>(member); }

template <class Body>
Message make_message(MemberId from, std::uint64_t view, Body body) {
  Message message;
  message.from = from;
  message.view = view;
  message.body.Set(std::move(body));
  return message;
}

// Returns the bytes, which last until `builder` is used again.
Bytes encode(const Message& message, flatbuffers::FlatBufferBuilder& builder);

// Empty if the bytes are not a well-formed message.
std::optional<Message> decode(Bytes bytes);

// The clock and the network of a state machine. Nothing is delivered from inside these calls.
class Port {
 public:
  virtual ~Port() = default;
  [[nodiscard]] virtual Time now() const = 0;
  // Messages to one member arrive in order. The payload is read later, in place.
  virtual void send(MemberId to, const Message& message, Bytes payload) = 0;
  // Asks for a call of on_time() no later than `when`.
  virtual void wake_at(Time when) = 0;
};

}  // namespace shoal
