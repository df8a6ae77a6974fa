// The store in a real process: the hub behind a port, with its run folder, on a thread of its own.
// Its methods may be called from any thread.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "net/transport.h"
#include "store/hub.h"

namespace shoal::runtime {

struct StoreOptions {
  net::TransportOptions transport;
  net::ListenOptions listen;
  net::PortRange file_ports;
  std::string advertise;  // an IP address to give out in place of the one that it listens on
  std::filesystem::path run_dir;
  store::HubOptions hub;
  std::size_t keep_snapshots = 2;

  // With etcd: HubHost's calls of these names, on the store's thread.
  std::function<void(wire::RosterT)> write;
  std::function<void(store::Unfit)> resign;
};

class StoreServer {
 public:
  // It listens from now on, and answers once it is started.
  explicit StoreServer(StoreOptions options, wire::RosterT roster = {});
  ~StoreServer();

  // As other hosts know it, and as this one reaches it.
  [[nodiscard]] const std::string& address() const;
  [[nodiscard]] const std::string& local_address() const;
  void start();
  void on_written();

  // Whether the job is waiting for a write.
  [[nodiscard]] bool is_held_up() const;
  // Whether the job has ended, and a launcher besides the store's own is still there.
  [[nodiscard]] bool has_guests_after_end() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace shoal::runtime
