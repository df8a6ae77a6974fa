// Moves the large files of a run folder between launchers, since hosts need share no disk.
//
// `relative` is frozen-<16 hex digits>.safetensors or snapshots/<name>/<one of a snapshot's files>,
// and any other name is refused. Such files never change, so one that the receiver has is not
// moved again. A file arrives checksummed, whole or not at all, durable and private.
#pragma once

#include <filesystem>
#include <memory>
#include <stop_token>
#include <string>

#include "net/transport.h"

namespace shoal::runtime {

// Serves from threads of its own, until it is destroyed.
class FileServer {
 public:
  // Throws Error if it cannot listen.
  FileServer(std::filesystem::path run_dir, net::TransportOptions options,
             const net::ListenOptions& listen = {});
  ~FileServer();

  [[nodiscard]] const std::string& address() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

// Both block until the file is durable at the receiver, and may be called from any thread.
// `address` is a FileServer's. They throw Error, with the cause, on failure or when stopped.
void fetch_file(const std::string& address, const net::TransportOptions& options,
                const std::filesystem::path& run_dir, const std::string& relative,
                const std::stop_token& stop = {});
void send_file(const std::string& address, const net::TransportOptions& options,
               const std::filesystem::path& run_dir, const std::string& relative,
               const std::stop_token& stop = {});

}  // namespace shoal::runtime
