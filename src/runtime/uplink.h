// A launcher's gateway in a real process: a loopback port for its members, and a link to the store
// that is dialled again when it breaks. Its public methods may be called from any thread.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <thread>

#include "net/transport.h"
#include "runtime/archive.h"
#include "store/gateway.h"

namespace shoal::runtime {

struct UplinkOptions {
  net::TransportOptions transport;
  unsigned workers = 0;
  int first_worker = -1;
  // How long it does without a store.
  Duration patience{};
  // Whether a store that is known to be gone may have a successor.
  bool store_may_move = false;
  // GatewayHost::to_launcher, on the uplink's thread.
  std::function<void(store::Dispatch)> report;
};

class Uplink : private store::GatewayHost, private net::Receiver {
 public:
  Uplink(UplinkOptions options, Archive& archive);
  ~Uplink() override;

  // For the members.
  [[nodiscard]] const std::string& address() const { return address_; }

  // The store is at this "IP:PORT" now.
  void point_at(std::string store);
  void post(std::function<void(store::Gateway&)> call);

 private:
  void dial();
  void on_store_lost(wire::Dismissal kind, bool for_good, const std::string& reason);

  void on_frame(net::LinkId link, Bytes header, net::Payload payload) override;
  void on_closed(net::LinkId link, const std::string& reason) override;
  void on_refused(net::LinkId link, const std::string& reason) override;
  void on_unreachable(net::LinkId link, const std::string& reason) override;
  void on_stranger(const std::string& reason) override;

  void to_store(const store::Dispatch& dispatch) override;
  void to_member(std::uint32_t seat, const Message& message) override;
  void to_launcher(store::Dispatch dispatch) override { options_.report(std::move(dispatch)); }
  void upload(std::uint32_t seat, Message saved) override;
  void warn(std::string text);

  UplinkOptions options_;
  Archive& archive_;
  net::Loop loop_;
  net::Arena arena_;
  net::Transport transport_;
  net::Timer redial_;
  store::Gateway gateway_;
  flatbuffers::FlatBufferBuilder builder_;
  std::string address_;

  std::string store_address_;
  std::optional<net::LinkId> store_link_;
  Time lost_at_ = kNever;
  std::thread thread_;
};

}  // namespace shoal::runtime
