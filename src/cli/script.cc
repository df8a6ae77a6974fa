#include "cli/script.h"

#include "base/error.h"

namespace shoal::cli {
namespace fs = std::filesystem;
namespace {

void check_script(const std::string& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) throw InputError("'{}' is a folder, not a script", path);
  if (::access(path.c_str(), R_OK) != 0) {
    throw InputError("cannot read the script '{}': {}", path, system_reason());
  }
  // Each worker reads it, so a pipe will not do.
  if (!fs::is_regular_file(path, ignored)) throw InputError("the script '{}' is not a file", path);
}

// Its links are not resolved: a virtual environment's python is a link, and works only as one.
fs::path find_python(const std::string& wanted) {
  if (!wanted.empty()) {
    if (const auto found = platform::find_program(wanted)) return *found;
    throw InputError("--python: '{}' is not a program", wanted);
  }
  std::error_code ignored;
  const fs::path beside = fs::read_symlink("/proc/self/exe", ignored).parent_path();
  // A wheel keeps the program inside the package, and only a stand-in for it beside Python.
  const fs::path called = fs::absolute(program_invocation_name, ignored).parent_path();
  const bool by_path = fs::path(program_invocation_name).has_parent_path();
  for (const fs::path& name : {beside / "python", beside / "python3",
                               (by_path ? called : beside) / "python", fs::path("python3")}) {
    if (const auto found = platform::find_program(name)) return *found;
  }
  throw InputError("there is no python3 on PATH: name an interpreter with --python");
}

}  // namespace

platform::Launch launch_of(const Script& script) {
  check_script(script.path);
  platform::Launch launch{.arguments = {find_python(script.python), script.path},
                          .environment = platform::current_environment()};
  launch.arguments.insert(launch.arguments.end(), script.arguments.begin(), script.arguments.end());
  for (const char* name : {"SHOAL_GATEWAY", "SHOAL_WORKER_CAPACITY", "SHOAL_TOKEN", "SHOAL_RUN_DIR",
                           "SHOAL_WORKER_INDEX", "SHOAL_WORKERS", "SHOAL_CHECK"}) {
    launch.environment.erase(name);
  }
  launch.environment["PYTHONUNBUFFERED"] = "1";
  return launch;
}

}  // namespace shoal::cli
