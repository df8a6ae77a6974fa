// One end of a mesh of links, which sends its peers marked payloads as fast as they take them.
//
// Its arguments are any of "plaintext", "job=NAME" and "host=IP", and the token is SHOAL_TOKEN. It
// prints its address, and then reads one line: how many MiB to send each peer, how many to expect
// from all of them, and the peers' addresses. It prints what it hears until its input ends.
#include <fmt/core.h>

#include <cstdlib>
#include <cstring>
#include <ctime>
#include <iostream>
#include <map>
#include <sstream>
#include <thread>

#include "net/transport.h"

namespace {

using namespace shoal;
using namespace shoal::net;

constexpr std::size_t kPayloadBytes = std::size_t{1} << 20;
constexpr int kWindow = 8;
constexpr std::string_view kMark = "a gradient that nobody may read ";

void say(const std::string& line) { std::cout << line << '\n' << std::flush; }

class Probe : public Receiver {
 public:
  Probe(Loop& loop, TransportOptions options, const ListenOptions& listen)
      : transport_(loop, arena_, *this, std::move(options)) {
    for (std::size_t at = 0; at < kPayloadBytes; at += kMark.size()) {
      std::memcpy(block_.bytes().data() + at, kMark.data(), kMark.size());
    }
    say(transport_.listen(listen));
  }

  void begin(const std::string& line) {
    std::istringstream words(line);
    int count = 0;
    words >> count >> awaited_;
    begun_ = std::chrono::steady_clock::now();
    for (std::string address; words >> address;) {
      const LinkId link = transport_.connect(address);
      unsent_[link] = count;
      awaited_ += count;
      for (int i = 0; i < kWindow; ++i) send_one(link);
    }
    report_if_done();
  }

 private:
  void send_one(LinkId link) {
    if (unsent_[link]-- > 0) transport_.send(link, {}, block_.bytes());
  }

  // A frame with no payload says that one has arrived.
  void on_frame(LinkId link, Bytes /*header*/, Payload payload) override {
    if (payload.bytes.empty()) {
      send_one(link);
    } else if (std::memcmp(payload.bytes.last(kMark.size()).data(), kMark.data(), kMark.size()) ==
               0) {
      transport_.send(link, {});
    }
    ++heard_;
    report_if_done();
  }

  void report_if_done() {
    if (heard_ != awaited_) return;
    const Transport::Traffic traffic = transport_.traffic();
    say(fmt::format("done seconds={} cpu_seconds={} shared={} socket={} encrypted={}",
                    to_seconds(std::chrono::steady_clock::now() - begun_),
                    static_cast<double>(std::clock()) / CLOCKS_PER_SEC, traffic.shared_bytes,
                    traffic.socket_bytes, traffic.encrypted_bytes));
  }

  void on_closed(LinkId /*link*/, const std::string& reason) override { say("closed " + reason); }
  void on_refused(LinkId /*link*/, const std::string& reason) override { say("refused " + reason); }
  void on_unreachable(LinkId /*link*/, const std::string& reason) override {
    say("unreachable " + reason);
  }
  void on_stranger(const std::string& reason) override { say("stranger " + reason); }

  Arena arena_{{"/dev/shm"}};
  Block block_ = arena_.allocate(kPayloadBytes);
  Transport transport_;
  std::map<LinkId, int> unsent_;
  long awaited_ = -1;
  long heard_ = 0;
  Time begun_;
};

}  // namespace

int main(int count, char** arguments) {
  const char* token = std::getenv("SHOAL_TOKEN");
  TransportOptions options{.token = token != nullptr ? token : ""};
  ListenOptions listen{.host = ""};
  for (const std::string_view word : std::span(arguments, count).subspan(1)) {
    if (word == "plaintext") options.plaintext = true;
    if (word.starts_with("job=")) options.job = word.substr(4);
    if (word.starts_with("host=")) listen.host = word.substr(5);
  }
  Loop loop;
  Probe probe(loop, options, listen);
  std::cin.tie(nullptr);
  const std::jthread reader([&] {
    for (std::string line; std::getline(std::cin, line);) {
      loop.post([&probe, line] { probe.begin(line); });
    }
    loop.stop();
  });
  loop.run();
}
