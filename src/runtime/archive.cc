#include "runtime/archive.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/file_transfer.h"
#include "store/manifest.h"
#include "store/snapshot.h"

namespace shoal::runtime {
namespace fs = std::filesystem;
namespace {

// A file may be on its way to the store from another host, so a failure is first only tried again.
constexpr Duration kFirstRetry = std::chrono::milliseconds(100);
constexpr Duration kLongestRetry = std::chrono::seconds(15);

std::string relative_name(const std::string& snapshot, const std::string& file) {
  return store::snapshot_folder({}, snapshot) / file;
}

}  // namespace

Archive::Archive(ArchiveOptions options)
    : options_(std::move(options)),
      fetcher_([this](const std::stop_token& stop) { keep_up(stop); }),
      sender_([this](const std::stop_token& stop) { send_parts(stop); }) {}

void Archive::use_store(std::string files_address, net::TransportOptions transport) {
  const std::lock_guard lock(mutex_);
  source_.stop.request_stop();
  source_ = {std::move(files_address), std::move(transport), {}};
}

void Archive::want(wire::KeptT kept) {
  const std::lock_guard lock(mutex_);
  kept_ = std::move(kept);
  ++wanted_;
  changed_.notify_all();
}

void Archive::upload(wire::SavedT part, Uploaded done) {
  const std::lock_guard lock(mutex_);
  uploads_.emplace_back(std::move(part), std::move(done));
  changed_.notify_all();
}

bool Archive::can_resume(std::string& problem) const {
  const std::lock_guard lock(mutex_);
  problem = problem_;
  return source_.address.empty() || !kept_.resume || (tried_ == wanted_ && has(*kept_.resume));
}

bool Archive::is_idle() const {
  const std::lock_guard lock(mutex_);
  return tried_ == wanted_;
}

void Archive::close() {
  for (std::jthread* thread : {&fetcher_, &sender_}) thread->request_stop();
  use_store({}, {});
  for (std::jthread* thread : {&fetcher_, &sender_}) {
    if (thread->joinable()) thread->join();
  }
}

void Archive::keep_up(const std::stop_token& stop) {
  Duration pause = kFirstRetry;
  std::unique_lock lock(mutex_);
  const auto has_news = [this] { return tried_ != wanted_; };
  for (;;) {
    problem_.empty() ? changed_.wait(lock, stop, has_news)
                     : changed_.wait_for(lock, stop, pause, has_news);
    if (stop.stop_requested()) return;
    pause = has_news() ? kFirstRetry : std::min(2 * pause, kLongestRetry);
    const std::uint64_t serial = wanted_;
    const Source source = source_;
    const wire::KeptT kept = kept_;
    lock.unlock();
    const std::string problem = source.address.empty() ? "" : catch_up(source, kept);
    if (!problem.empty() && pause == kLongestRetry) {
      options_.warn("cannot exchange files with the store's host: " + problem);
    }
    lock.lock();
    tried_ = serial;
    problem_ = problem;
  }
}

void Archive::send_parts(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return !uploads_.empty(); }) &&
         !stop.stop_requested()) {
    const auto [part, done] = std::move(uploads_.front());
    uploads_.pop_front();
    const Source source = source_;
    const std::uint64_t frozen = kept_.frozen;
    lock.unlock();
    done(source.address.empty() || !part.error.empty() ? "" : send_part(source, part, frozen));
    lock.lock();
  }
}

std::string Archive::send_part(const Source& source, const wire::SavedT& part,
                               std::uint64_t frozen) const {
  const std::string error = failure_of([&] {
    // A snapshot is not whole without it, and it may not have gone yet.
    if (frozen != 0 && store::is_present(store::frozen_path(options_.run_dir, frozen)))
      exchange_frozen(source, frozen);
    send_file(source.address, source.transport, options_.run_dir,
              relative_name(part.name, part.file), source.stop.get_token());
  });
  if (options_.copies == 0) {
    failure_of([&] {
      const fs::path folder = store::snapshot_folder(options_.run_dir, part.name);
      if (store::is_plain_name(part.file)) store::remove_file(folder / part.file);
    });
  }
  return error.empty() ? "" : "its part did not reach the store's host: " + error;
}

std::string Archive::catch_up(const Source& source, const wire::KeptT& kept) {
  return failure_of([&] {
    if (kept.frozen != 0) exchange_frozen(source, kept.frozen);
    if (kept.resume && fetch_snapshot(source, *kept.resume)) borrowed_ = kept.resume->name;
    if (!kept.newest) return;
    if (options_.copies > 0) {
      if (fetch_snapshot(source, *kept.newest)) prune(kept.newest->name);
      return;
    }
    if (!kept.resume && !borrowed_.empty()) {
      store::remove_snapshot(options_.run_dir, std::exchange(borrowed_, {}));
    }
    // Only the folders that parts have passed through are empty.
    for (const std::string& name : store::names_in(options_.run_dir / store::kSnapshotsFolder)) {
      if (name <= kept.newest->name)
        ::rmdir((options_.run_dir / store::kSnapshotsFolder / name).c_str());
    }
  });
}

// It begins on the host of the job's first worker, which need not be the store's.
void Archive::exchange_frozen(const Source& source, std::uint64_t frozen) const {
  const bool is_here = store::is_present(store::frozen_path(options_.run_dir, frozen));
  (is_here ? send_file : fetch_file)(source.address, source.transport, options_.run_dir,
                                     store::frozen_path({}, frozen), source.stop.get_token());
}

// False if it was here already.
bool Archive::fetch_snapshot(const Source& source, const wire::StoredSnapshotT& snapshot) const {
  if (has(snapshot)) return false;
  for (const std::string& file : snapshot.files) {
    fetch_file(source.address, source.transport, options_.run_dir,
               relative_name(snapshot.name, file), source.stop.get_token());
  }
  return true;
}

bool Archive::has(const wire::StoredSnapshotT& snapshot) const {
  return store::has_snapshot(options_.run_dir, snapshot.name);
}

void Archive::prune(const std::string& newest) const {
  // This host's members may be writing a later one.
  std::vector<std::string> later = store::names_in(options_.run_dir / store::kSnapshotsFolder);
  std::erase_if(later, [&](const std::string& name) { return name <= newest; });
  store::prune_snapshots(options_.run_dir, options_.copies, later);
}

}  // namespace shoal::runtime
