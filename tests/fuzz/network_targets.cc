#include <algorithm>
#include <cstring>
#include <optional>

#include "base/error.h"
#include "engine/wire.h"
#include "fuzz/records.h"
#include "fuzz/targets.h"
#include "net/address.h"
#include "net/frame.h"
#include "net/handshake.h"
#include "net/inbox.h"

namespace shoal::fuzz {
namespace {

using net::Handshake;
using net::Role;

// False if the handshake refuses the bytes.
bool feed(Handshake& handshake, std::string_view bytes, std::size_t at_once) {
  try {
    while (!bytes.empty() && !handshake.done()) {
      const std::span<std::byte> space = handshake.space();
      const std::size_t count = std::min({space.size(), bytes.size(), at_once});
      std::memcpy(space.data(), bytes.data(), count);
      bytes.remove_prefix(count);
      handshake.received(count);
    }
  } catch (const Error&) {
    return false;
  }
  return true;
}

// The first byte sets up the ends. The rest is sent by a stranger, and is then laid by XOR over a
// real conversation, since no fuzzer can guess a proof. Nothing is offered, so no file is opened.
bool run_handshake(std::string_view input) {
  if (input.empty()) return false;
  const auto setup = static_cast<unsigned char>(input[0]);
  input.remove_prefix(1);
  const net::TransportOptions options{.token = "token", .plaintext = (setup & 1) != 0};
  const std::string route = (setup & 2) != 0 ? "route" : "";
  const std::size_t at_once = 1 + (setup >> 2);
  for (const Role role : {Role::kDialler, Role::kListener}) {
    Handshake alone(role, options, route, {});
    feed(alone, input, at_once);
    ensure(!alone.proved(), "a stranger proves nothing");
  }

  constexpr std::size_t kProvedBytes = 2 * (sizeof(net::Hello) + sizeof(net::Proof));
  Handshake dialler(Role::kDialler, options, route, {});
  Handshake listener(Role::kListener, options, route, {});
  std::size_t at = 0;
  bool changed = false;
  const auto pass = [&](Handshake& from, Handshake& to) {
    std::string bytes = to_string(from.take_output());
    for (char& byte : bytes) {
      const char mask = at < input.size() ? input[at] : '\0';
      byte = static_cast<char>(byte ^ mask);
      changed |= at++ < kProvedBytes && mask != 0;
    }
    return feed(to, bytes, at_once);
  };
  for (int round = 0; round < 4 && pass(listener, dialler) && pass(dialler, listener);) ++round;
  const bool done = dialler.done() && listener.done();
  ensure(done != changed, "a handshake succeeds just if its hellos and proofs arrive unchanged");
  ensure(!done || (dialler.way() == listener.way() && dialler.key() == listener.key()),
         "both ends agree");
  return done;
}

Seeds handshake_seeds() {
  const std::string hello = to_string(net::bytes_of(net::Hello{}));
  Seeds seeds{"\xfc" + hello + std::string(sizeof(net::Proof), 'p')};
  for (const char setup : {'\x00', '\x7d', '\xfe'}) seeds.push_back(setup + std::string(500, '\0'));
  return seeds;
}

// What the frames held, and last the reason if one was refused.
std::vector<std::string> read_frames(std::string_view bytes, std::size_t at_once) {
  static net::BufferPool pool;
  static const net::Arena arena({"/dev/shm"});
  static const auto peer =
      arena.shared_file() != nullptr ? net::PeerFile::open(arena.shared_file()->offer()) : nullptr;
  net::Inbox inbox(pool, peer);
  std::vector<std::string> heard;
  try {
    while (!bytes.empty()) {
      std::size_t total = 0;
      for (const std::span<std::byte> space : inbox.space()) {
        const std::size_t count = std::min({space.size(), bytes.size(), at_once - total});
        if (count > 0) std::memcpy(space.data(), bytes.data(), count);
        bytes.remove_prefix(count);
        total += count;
      }
      ensure(total > 0, "an inbox always has room");
      inbox.received(total);
      while (const auto frame = inbox.next()) {
        heard.push_back("frame " + to_string(frame->header) + to_string(frame->payload.bytes));
      }
    }
  } catch (const Error& error) {
    heard.emplace_back(error.what());
  }
  return heard;
}

bool run_frames(std::string_view input) {
  const std::vector<std::string> heard = read_frames(input, SIZE_MAX);
  ensure(heard == read_frames(input, 1 + input.size() % 61), "it is the same however it is cut");
  return !heard.empty() && heard.back().starts_with("frame");
}

Seeds frame_seeds() {
  const auto frame = [](const net::FramePrefix& prefix) {
    const bool is_inline = prefix.kind == net::FrameKind::kInline;
    return to_string(net::bytes_of(prefix)) +
           std::string(net::padded_size(prefix.header_size), 'h') +
           std::string(is_inline ? net::padded_size(prefix.payload_size) : 0, 'p');
  };
  using enum net::FrameKind;
  return {frame({kInline, 5, 0}) + frame({kInline, 0, 3}) + frame({kFarewell, 9}),
          frame({kInline, 16, 3000}) + frame({kInline, 0, 0}),
          frame({kShared, 8, 64, 64}) + frame({kInline, 1, 1})};
}

bool run_message(std::string_view input) {
  // Aligned as the transport aligns it, and no longer than it is, so that ASan sees past its end.
  const std::vector<char> copy(input.begin(), input.end());
  const std::optional<Message> message = decode(std::as_bytes(std::span(copy)));
  if (!message) return false;
  flatbuffers::FlatBufferBuilder builder;
  ensure(decode(encode(*message, builder)).has_value(), "a message can be passed on");
  return true;
}

Seeds message_seeds() {
  flatbuffers::FlatBufferBuilder builder;
  const wire::JobRecordT record = sample_record();
  Seeds seeds{to_string(encode(make_message(MemberId{1}, 2, *record.ledger), builder)),
              to_string(encode(make_message(MemberId{1}, 2, *record.charter), builder))};
  // The ledger's table under every other type's name gives the fuzzer fields to work on.
  for (const wire::Body type : wire::EnumValuesBody()) {
    for (const bool empty : {true, false}) {
      builder.Clear();
      const flatbuffers::Offset<void> body =
          empty ? builder.EndTable(builder.StartTable())
                : wire::Ledger::Pack(builder, record.ledger.get()).Union();
      builder.Finish(wire::CreateEnvelope(builder, MemberId{1}, 2, type, body));
      seeds.emplace_back(reinterpret_cast<char*>(builder.GetBufferPointer()), builder.GetSize());
    }
  }
  return seeds;
}

bool run_address(std::string_view input) {
  std::optional<net::Endpoint> endpoint;
  try {
    net::parse_ports(input);
    return true;
  } catch (const InputError&) {
    try {
      endpoint = net::parse_endpoint(input, 1);
    } catch (const InputError&) {
      return false;
    }
  }
  ensure(net::parse_endpoint(net::to_text(*endpoint), 2) == endpoint, "an endpoint reads back");
  return true;
}

Seeds address_seeds() { return {"node-1.lab:7000", "10.0.0.1", "[fd00::1]:1", "::1", ":5", "1-9"}; }

}  // namespace

std::vector<Target> network_targets() {
  return {{"handshake", handshake_seeds, run_handshake},
          {"frames", frame_seeds, run_frames},
          {"message", message_seeds, run_message},
          {"address", address_seeds, run_address}};
}

}  // namespace shoal::fuzz
