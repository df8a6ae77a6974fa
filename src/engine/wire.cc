#include "engine/wire.h"

namespace shoal {

Bytes encode(const Message& message, flatbuffers::FlatBufferBuilder& builder) {
  builder.Clear();
  builder.Finish(wire::Envelope::Pack(builder, &message));
  return std::as_bytes(std::span(builder.GetBufferPointer(), builder.GetSize()));
}

std::optional<Message> decode(Bytes bytes) {
  flatbuffers::Verifier verifier(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size());
  if (!wire::VerifyEnvelopeBuffer(verifier)) return std::nullopt;
  Message message;
  wire::GetEnvelope(bytes.data())->UnPackTo(&message);
  // The verifier lets through a body that is absent or of an unknown type.
  if (message.body.value == nullptr) return std::nullopt;
  return message;
}

}  // namespace shoal
