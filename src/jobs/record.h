// What `shoal submit` remembers of a job, so that its name is enough for the other commands.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.h"

namespace shoal::jobs {

struct Record {
  static constexpr unsigned kVersion = 1;

  std::string name;
  std::string platform;
  std::string id;              // of this submission
  std::int64_t submitted = 0;  // seconds since 1970
  std::int64_t grace_s = 0;
  bool cancelled = false;

  // Which machine, Slurm cluster or kubectl context, and what the job is called there.
  std::string place;
  std::string name_space;
  std::string handle;

  // Empty where they are not on this machine's disks.
  std::string run_dir;
  std::string folder;  // the submission's own, with its script and output
};

// A user's records, the latest one for each name, under XDG_STATE_HOME.
class Records {
 public:
  Records();

  [[nodiscard]] std::vector<std::string> names() const;
  [[nodiscard]] bool has(const std::string& name) const;
  [[nodiscard]] std::filesystem::path path_of(const std::string& name) const;
  // Throws InputError if there is none, or it is from a newer Shoal.
  [[nodiscard]] Record load(const std::string& name) const;
  void save(const Record& record) const;

  // Keeps others from submitting or cancelling that name until it is closed.
  [[nodiscard]] Descriptor lock(const std::string& name) const;

 private:
  std::filesystem::path folder_;
};

// Sorts by time.
std::string new_submission_id();

}  // namespace shoal::jobs
