#include "jobs/record.h"

#include <fcntl.h>
#include <fmt/chrono.h>
#include <sys/file.h>

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "jobs/job.h"
#include "jobs/secrets.h"
#include "jobs/yaml_tree.h"
#include "platform/process.h"

namespace shoal::jobs {
namespace fs = std::filesystem;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Record, name, platform, id, submitted, grace_s, cancelled, place,
                                   name_space, handle, run_dir, folder)

Records::Records() {
  platform::Environment environment = platform::current_environment();
  fs::path state = environment["XDG_STATE_HOME"];
  if (!state.is_absolute()) state = fs::path(environment["HOME"]) / ".local/state";
  if (!state.is_absolute()) throw InputError("set HOME or XDG_STATE_HOME, for the list of jobs");
  folder_ = state / "shoal/jobs";
}

std::vector<std::string> Records::names() const {
  std::vector<std::string> names;
  if (!fs::exists(folder_)) return names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    const fs::path& path = entry.path();
    if (path.extension() == ".json" && is_job_name(path.stem().string())) {
      names.push_back(path.stem());
    }
  }
  std::ranges::sort(names);
  return names;
}

bool Records::has(const std::string& name) const {
  return is_job_name(name) && fs::exists(path_of(name));
}

fs::path Records::path_of(const std::string& name) const { return folder_ / (name + ".json"); }

Record Records::load(const std::string& name) const {
  if (!has(name)) {
    throw InputError("no job named '{}' was submitted: `shoal queue` lists them", excerpt(name));
  }
  const fs::path path = path_of(name);
  try {
    const auto json = nlohmann::json::parse(std::ifstream(path));
    if (const unsigned version = json.at("version"); version > Record::kVersion) {
      throw InputError("{} has format version {}, and this Shoal reads up to {}: upgrade Shoal",
                       path.string(), version, Record::kVersion);
    }
    return json;
  } catch (const nlohmann::json::exception& error) {
    throw Error("{} is damaged: {}", path.string(), error.what());
  }
}

void Records::save(const Record& record) const {
  nlohmann::json json = record;
  json["version"] = Record::kVersion;
  write_private_file(path_of(record.name), json.dump(2) + '\n');
}

Descriptor Records::lock(const std::string& name) const {
  make_private_folder(folder_);
  const fs::path path = folder_ / (name + ".lock");
  Descriptor file(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!file) throw Error("cannot write {}: {}", path.string(), system_reason());
  // Any other failure is a file system without locks, as some clusters' homes are.
  if (::flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw InputError("another command is submitting or cancelling {}", name);
  }
  return file;
}

std::string new_submission_id() {
  return fmt::format("{:%Y%m%d-%H%M%S}-{}", fmt::gmtime(std::time(nullptr)), random_hex(2));
}

}  // namespace shoal::jobs
