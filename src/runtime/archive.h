// Keeps a launcher's run folder and the store's in step where they are not one folder: parts of
// snapshots go to the store, and what members must read comes from it. Members only ever touch
// their own host's folder. Its methods may be called from any thread.
#pragma once

#include <condition_variable>
#include <deque>
#include <filesystem>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

#include "net/transport.h"
#include "store/dispatch.h"

namespace shoal::runtime {

struct ArchiveOptions {
  std::filesystem::path run_dir;
  // How many snapshots to copy from the store, for when this host has to stand in for it. With 0
  // the folder is only a stop on the way, and what has passed through is removed.
  std::size_t copies = 0;
  std::function<void(std::string)> warn;
};

class Archive {
 public:
  // Gets why the part did not arrive, or nothing if it did.
  using Uploaded = std::function<void(const std::string&)>;

  explicit Archive(ArchiveOptions options);
  ~Archive() { close(); }

  // `files_address` is empty if the store has this very folder.
  void use_store(std::string files_address, net::TransportOptions transport);
  void want(wire::KeptT kept);
  void upload(wire::SavedT part, Uploaded done);

  // Whether the snapshot that the round began from is here, or is needed no more. If not, `problem`
  // is what last went wrong.
  [[nodiscard]] bool can_resume(std::string& problem) const;
  // Whether all that was wanted has been tried at least once.
  [[nodiscard]] bool is_idle() const;
  // Gives up what is under way. No callback runs after this.
  void close();

 private:
  struct Source {
    std::string address;
    net::TransportOptions transport;
    std::stop_source stop;
  };

  void keep_up(const std::stop_token& stop);
  // On a thread of their own, since a job that must stop cannot wait for a copy to end.
  void send_parts(const std::stop_token& stop);
  std::string send_part(const Source& source, const wire::SavedT& part, std::uint64_t frozen) const;
  std::string catch_up(const Source& source, const wire::KeptT& kept);
  void exchange_frozen(const Source& source, std::uint64_t frozen) const;
  bool fetch_snapshot(const Source& source, const wire::StoredSnapshotT& snapshot) const;
  [[nodiscard]] bool has(const wire::StoredSnapshotT& snapshot) const;
  void prune(const std::string& newest) const;

  const ArchiveOptions options_;
  std::string borrowed_;  // a snapshot that was fetched only to resume from

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  Source source_;
  wire::KeptT kept_;
  std::deque<std::pair<wire::SavedT, Uploaded>> uploads_;
  std::uint64_t wanted_ = 0;
  std::uint64_t tried_ = 0;
  std::string problem_;
  std::jthread fetcher_;
  std::jthread sender_;
};

}  // namespace shoal::runtime
