// Transports that record what they hear, on a loop that the test runs by hand.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "net/transport.h"

namespace shoal::net {

inline constexpr const char* kToken = "the job's token";

inline Time after(Duration span) { return std::chrono::steady_clock::now() + span; }

inline Bytes text_bytes(std::string_view text) { return std::as_bytes(std::span(text)); }

inline void fill_pattern(std::span<std::byte> bytes, std::size_t seed) {
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    bytes[i] = static_cast<std::byte>((i + seed) % 251);
  }
}

// The deadline only keeps a broken build from hanging.
[[nodiscard]] inline bool run_until(Loop& loop, const std::function<bool()>& done) {
  const Time deadline = after(std::chrono::seconds(60));
  Timer pause(loop, [&] { loop.stop(); });
  while (!done() && after({}) < deadline) {
    pause.set(after(std::chrono::milliseconds(1)));
    loop.run();
  }
  return done();
}

struct Peer : Receiver {
  struct Frame {
    LinkId link;
    std::string header;
    Payload payload;
  };

  explicit Peer(Loop& loop, TransportOptions options = {kToken},
                const std::string& directory = "/dev/shm")
      : arena({directory}), transport(std::in_place, loop, arena, *this, std::move(options)) {}

  void on_frame(LinkId link, Bytes header, Payload payload) override {
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(header.data()) % 8, 0U);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(payload.bytes.data()) % alignof(float), 0U);
    frames.push_back(
        {link, {reinterpret_cast<const char*>(header.data()), header.size()}, std::move(payload)});
    if (after_frame) after_frame(frames.back());
  }
  void on_closed(LinkId /*link*/, const std::string& reason) override { closed.push_back(reason); }
  void on_refused(LinkId /*link*/, const std::string& reason) override {
    refused.push_back(reason);
  }
  void on_unreachable(LinkId /*link*/, const std::string& reason) override {
    unreachable.push_back(reason);
  }
  void on_stranger(const std::string& reason) override { strangers.push_back(reason); }

  Arena arena;
  std::optional<Transport> transport;
  std::vector<Frame> frames;
  std::vector<std::string> closed;
  std::vector<std::string> refused;
  std::vector<std::string> unreachable;
  std::vector<std::string> strangers;
  std::function<void(const Frame&)> after_frame;
};

// A container's small /dev/shm is a reason to skip, not a failure.
inline bool can_share() {
  bool enough = true;
  Arena probe({"/dev/shm", [&](const std::string&) { enough = false; }});
  probe.allocate(std::size_t{64} << 20);
  return enough;
}

}  // namespace shoal::net
