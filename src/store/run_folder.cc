#include "store/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <chrono>
#include <thread>

#include "net/random.h"
#include "store/job_status.h"
#include "store/json.h"
#include "store/manifest.h"
#include "store/snapshot.h"

namespace shoal::store {
namespace fs = std::filesystem;
namespace {

constexpr unsigned kVersion = 1;
constexpr std::string_view kFormat = "shoal-run";
constexpr std::string_view kInfoFile = "run.json";
constexpr std::string_view kLockFile = "run.lock";
constexpr std::string_view kTokenFile = "token";
constexpr std::string_view kAddressFile = "address";
constexpr std::string_view kLogsFolder = "logs";
// is_live() takes the lock for an instant, so one refusal proves nothing.
constexpr int kLockRetries = 10;
constexpr std::chrono::seconds kTimeToClear{20};

// Compared as they are stored, since JSON cannot keep an argument that is not UTF-8.
bool same_command(const Command& a, const Command& b) { return to_text(a) == to_text(b); }

// A launcher that died while it made the folder leaves it free.
bool is_free(const fs::path& path) {
  std::error_code ignored;
  if (is_present(path) && !fs::is_directory(path, ignored)) return false;
  const std::vector<std::string> names = names_in(path);
  return std::all_of(names.begin(), names.end(), [](const std::string& name) {
    return name == kLockFile || is_temporary(name);
  });
}

// STEM or STEM-NUMBER. Any other ending is likelier to be part of another script's name.
bool is_default_name(std::string_view name, std::string_view stem) {
  return name == stem ||
         (name.size() > stem.size() + 1 &&
          name.find_first_not_of("0123456789", stem.size() + 1) == std::string_view::npos);
}

bool is_worker_log(std::string_view name) {
  constexpr std::string_view kPrefix = "worker-";
  if (!name.starts_with(kPrefix)) return false;
  const std::size_t end = name.find_first_not_of("0123456789", kPrefix.size());
  return end != std::string_view::npos &&
         (name.substr(end) == ".log" || name.substr(end) == ".log.1");
}

void make_private(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) throw InputError("cannot create {}: {}", path.string(), error.message());
  struct stat status {};
  if (::stat(path.c_str(), &status) == 0 && status.st_uid != ::geteuid()) {
    throw InputError("{} belongs to another user: choose another --run-dir", path.string());
  }
  fs::permissions(path, fs::perms::owner_all, error);
  if (error) throw InputError("cannot make {} private: {}", path.string(), error.message());
}

fs::path normal(const fs::path& path) {
  std::error_code error;
  const fs::path whole = fs::weakly_canonical(fs::absolute(path), error);
  if (error) throw InputError("cannot use {}: {}", path.string(), error.message());
  return whole.has_filename() ? whole : whole.parent_path();
}

}  // namespace

RunFolder::RunFolder(const fs::path& path, Command command, bool fresh)
    : path_(normal(path)), command_(std::move(command)), job_(draw_number()) {
  prepare();
  if (!lock(kLockRetries)) refuse_as_in_use();
  if (fresh) {
    clear();
  } else if (is_present(path_ / kInfoFile)) {
    const RunInfo before = read_run_info(path_);
    if (before.finished) refuse_as_finished();
    command_changed_ = !same_command(before.command, command_);
    if (before.job != 0) job_ = before.job;
  }
  for (const std::string& name : names_in(path_)) {
    if (is_temporary(name) || name == kAddressFile || name == kTokenFile || name == kStatusFile) {
      remove_file(path_ / name);
    }
  }
  save_info(false);
  make_folder(path_ / kLogsFolder);
}

RunFolder::RunFolder(const fs::path& path, Command command, const Guest& guest)
    : path_(normal(path)), command_(std::move(command)) {
  prepare();
  if (!lock(has_store_at(guest.store_address) ? 0 : kLockRetries) &&
      !has_store_at(guest.store_address))
    refuse_as_in_use();
  if (!is_present(path_ / kInfoFile)) save_info(false);
  make_folder(path_ / kLogsFolder);
}

RunFolder::RunFolder(const fs::path& path, Command command, const Equal& equal)
    : path_(normal(path)), command_(std::move(command)), job_(equal.job), name_(equal.name) {
  prepare();
  const auto is_ours = [this] { return job_in(path_) == job_; };
  // The keeper may still be clearing the folder.
  const auto give_up_at = std::chrono::steady_clock::now() + kTimeToClear;
  // Its snapshots may be this job's, and its launchers those of another name.
  while (!lock(kLockRetries) && !(is_ours() && read_run_info(path_).name == name_)) {
    if (std::chrono::steady_clock::now() > give_up_at) refuse_as_in_use();
  }
  if (is_ours()) {
    if (read_run_info(path_).finished) refuse_as_finished();
    if (is_keeper()) save_info(false);
  } else {
    if (equal.fresh) clear();
    if (!names_in(path_ / kSnapshotsFolder).empty() && !equal.fresh) {
      throw InputError(
          "{} has the snapshots of another job than etcd has as '{}'. To go on from them, choose a "
          "new --job and start this host first. Otherwise choose another --run-dir",
          path_.string(), name_);
    }
    save_info(false);
  }
  make_folder(path_ / kLogsFolder);
}

RunFolder::~RunFolder() {
  if (published_.empty() || !has_store_at(published_)) return;
  ::unlink((path_ / kAddressFile).c_str());
  if (!keeps_token_) ::unlink((path_ / kTokenFile).c_str());
}

// Looks before anything is changed, because the folder may be somebody's work.
void RunFolder::prepare() const {
  if (!is_free(path_)) {
    if (!is_present(path_ / kInfoFile)) {
      throw InputError("{} is neither a run folder nor an empty folder: choose another --run-dir",
                       path_.string());
    }
    read_run_info(path_);
  }
  make_private(path_);
}

void RunFolder::refuse_as_in_use() const {
  throw InputError("{} is in use by a running job: stop it, or choose another --run-dir",
                   path_.string());
}

void RunFolder::refuse_as_finished() const {
  throw InputError("the job in {} has finished: pass --fresh to discard it and start again",
                   path_.string());
}

bool RunFolder::has_store_at(const std::string& address) const {
  try {
    return read_line_file(path_ / kAddressFile) == address;
  } catch (const InputError&) {
    return false;
  }
}

fs::path RunFolder::events_path() const { return path_ / kEventsFile; }

fs::path RunFolder::worker_log_path(unsigned worker) const {
  return path_ / kLogsFolder / fmt::format("worker-{}.log", worker);
}

void RunFolder::publish(const Contact& contact, bool keep_token) {
  keeps_token_ = keep_token;
  published_ = contact.address;
  write_file(path_ / kTokenFile, bytes_of(contact.token + '\n'), Durability::Cached);
  write_file(path_ / kAddressFile, bytes_of(contact.address + '\n'), Durability::Cached);
}

void RunFolder::mark_finished() const {
  save_info(true);
  if (keeps_token_) remove_file(path_ / kTokenFile);
}

bool RunFolder::lock(int retries) {
  if (lock_) return true;
  Descriptor file(::open((path_ / kLockFile).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  while (file) {
    if (::flock(file.get(), LOCK_EX | LOCK_NB) == 0) {
      lock_ = std::move(file);
      return true;
    }
    if (errno != EWOULDBLOCK) break;
    if (retries-- == 0) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  const std::string reason = system_reason();
  throw Error("cannot lock {}: {}", path_.string(), reason);
}

void RunFolder::clear() const {
  remove_all_snapshots(path_);
  remove_file(path_ / kHistoryFile);
  remove_file(events_path());
  remove_file(events_path().string() + ".1");
  for (const std::string& name : names_in(path_ / kLogsFolder)) {
    if (is_worker_log(name)) remove_file(path_ / kLogsFolder / name);
  }
}

void RunFolder::save_info(bool finished) const {
  const Json info{{"format", kFormat},
                  {"version", kVersion},
                  {"command", command_},
                  {"finished", finished},
                  {"job", fmt::format("{:016x}", job_)},
                  {"name", name_}};
  write_file(path_ / kInfoFile, bytes_of(to_text(info, 2) + '\n'));
}

fs::path choose_run_folder(const fs::path& base, const Command& command, bool fresh) {
  const std::string stem = base.filename().string();
  std::optional<fs::path> finished;
  for (const std::string& name : names_in(base.parent_path())) {
    if (name != stem && !name.starts_with(stem + '-')) continue;
    fs::path path = base.parent_path() / name;
    try {
      const RunInfo info = read_run_info(path);
      if (!same_command(info.command, command)) continue;
      if (!info.finished) return path;
      if (!finished && !is_live(path)) finished = path;
    } catch (const InputError& error) {
      // It may hold this command's job, which would silently begin again in the next folder.
      if (is_default_name(name, stem) && ::access((path / kInfoFile).c_str(), R_OK) == 0) {
        throw InputError("{}\nTo leave that folder alone, name another with --run-dir",
                         error.what());
      }
    }
  }
  if (fresh && finished) return *finished;
  fs::path path = base;
  for (unsigned number = 2; !is_free(path) || is_live(path); ++number) {
    path = fmt::format("{}-{}", base.string(), number);
  }
  return path;
}

RunInfo read_run_info(const fs::path& run) {
  if (!is_present(run / kInfoFile)) {
    throw InputError("{} is not a run folder: it has no {} that can be read", run.string(),
                     kInfoFile);
  }
  RunInfo info;
  try {
    read_versioned(run / kInfoFile, kVersion, [&](const Json& value) {
      if (value.at("format").get<std::string>() != kFormat) throw Error("Shoal did not write it");
      info.command = value.at("command").get<Command>();
      info.finished = value.at("finished").get<bool>();
      info.name = value.value("name", "");
      const std::string job = value.value("job", "");
      std::from_chars(job.data(), job.data() + job.size(), info.job, 16);
    });
  } catch (const Error& error) {
    throw InputError("{}", error.what());
  }
  return info;
}

std::uint64_t job_in(const fs::path& run) {
  return is_present(run / kInfoFile) ? read_run_info(run).job : 0;
}

std::uint64_t draw_number() { return std::bit_cast<std::uint64_t>(net::random_bytes<8>()) | 1; }

bool is_live(const fs::path& run) {
  const Descriptor file(::open((run / kLockFile).c_str(), O_RDONLY | O_CLOEXEC));
  return file && ::flock(file.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

Contact read_contact(const fs::path& run) {
  read_run_info(run);
  if (!is_live(run)) throw InputError("no job is running in {}", run.string());
  return read_published(run);
}

Contact read_published(const fs::path& run) {
  if (!is_present(run / kAddressFile)) throw InputError("no job is running in {}", run.string());
  return {.address = read_line_file(run / kAddressFile), .token = read_token(run)};
}

std::string read_token(const fs::path& run) { return read_line_file(run / kTokenFile); }

std::string read_line_file(const fs::path& path) {
  std::string text;
  try {
    text = MappedFile(path).text();
  } catch (const Error& error) {
    throw InputError("{}", error.what());
  }
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  constexpr std::string_view kSpaces = " \t\r\n";
  const std::size_t begin = text.find_first_not_of(kSpaces);
  if (begin == std::string::npos) throw InputError("{} is empty", path.string());
  return text.substr(begin, text.find_last_not_of(kSpaces) + 1 - begin);
}

}  // namespace shoal::store
