// The folder in which one job keeps its logs and snapshots. docs/run-folder.md lists what is in it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.h"

namespace shoal::store {

// The script's absolute path and its arguments. The launcher's flags are not part of it, since a
// job resumes on any number of workers.
using Command = std::vector<std::string>;

// What run.json says.
struct RunInfo {
  Command command;
  bool finished = false;
};

// How another process on this host reaches a live job.
struct Contact {
  std::string address;
  std::string token;
};

// A launcher's hold on a run folder, which ends with this object or with the process.
class RunFolder {
 public:
  // Makes the folder if need be, and with `fresh` removes what earlier jobs left in it. Throws
  // InputError if it has other things in it, is in use, or has a finished job and `fresh` is off.
  RunFolder(const std::filesystem::path& path, Command command, bool fresh);
  ~RunFolder();

  // Absolute.
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::filesystem::path events_path() const;
  [[nodiscard]] std::filesystem::path worker_log_path(unsigned worker) const;

  // Whether another command began the job that is in the folder.
  [[nodiscard]] bool command_changed() const { return command_changed_; }

  void publish(const Contact& contact) const;
  void mark_finished() const;

 private:
  void lock();
  void clear() const;
  void save_info(bool finished) const;

  std::filesystem::path path_;
  Command command_;
  bool command_changed_ = false;
  Descriptor lock_;
};

// The folder for a command that names none, among BASE, BASE-2, BASE-3 and so on: the one with its
// unfinished job, or with `fresh` any job of its, or else the first that is free.
std::filesystem::path choose_run_folder(const std::filesystem::path& base, const Command& command,
                                        bool fresh);

// Throws InputError if `run` is not a run folder that this Shoal can read.
RunInfo read_run_info(const std::filesystem::path& run);

// Whether a launcher holds the folder.
bool is_live(const std::filesystem::path& run);

// Throws InputError unless the job is live.
Contact read_contact(const std::filesystem::path& run);

// A file's one line, without the spaces around it. Throws InputError if there is none.
std::string read_line_file(const std::filesystem::path& path);

}  // namespace shoal::store
