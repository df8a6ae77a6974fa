// shoal check: runs a script alone, and prints what the Python side found out about it.
#include <poll.h>

#include <cstdio>
#include <cstdlib>

#include "cli/commands.h"
#include "cli/script.h"
#include "platform/signals.h"
#include "store/json.h"

namespace shoal::cli {
namespace fs = std::filesystem;
namespace {

using store::Json;

class TemporaryFolder {
 public:
  TemporaryFolder() : path_(fs::temp_directory_path() / "shoal-check-XXXXXX") {
    if (::mkdtemp(path_.data()) == nullptr) {
      throw Error("cannot create {}: {}", path_, system_reason());
    }
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  [[nodiscard]] fs::path path() const { return path_; }

 private:
  std::string path_;
};

platform::Exit run_to_end(const platform::Launch& launch, platform::Signals& signals) {
  const platform::Process process(launch);
  while (true) {
    if (signals.take_stop_request() != 0) throw Error("the check was interrupted");
    if (const auto exit = process.exit()) return *exit;
    pollfd watched{.fd = signals.fd(), .events = POLLIN};
    ::poll(&watched, 1, -1);
  }
}

Json report_of_absence(const std::string& script, const platform::Exit& exit) {
  const std::string text =
      exit.is_success()
          ? fmt::format("{} ended without making a shoal.Job and training with it", script)
          : fmt::format("{} failed before the check was done: it {}", script, describe(exit));
  return {{"meets_contract", false},
          {"steps", 0},
          {"findings", Json::array({Json{{"problem", true}, {"text", text}}})}};
}

std::string in_words(const std::string& script, const Json& report) {
  std::string text;
  for (const Json& finding : report.at("findings")) {
    text += fmt::format("{}: {}\n", finding.at("problem").get<bool>() ? "problem" : "note",
                        finding.at("text").get<std::string>());
  }
  const auto steps = report.at("steps").get<std::int64_t>();
  const bool meets = report.at("meets_contract").get<bool>();
  if (!meets && steps == 0) return text + fmt::format("{} could not be checked.\n", script);
  return text + fmt::format("{} {} the contract ({} step{} checked).\n", script,
                            meets ? "meets" : "does not meet", steps, steps == 1 ? "" : "s");
}

}  // namespace

int execute(const CheckOptions& options) {
  platform::Launch launch = launch_of(options.script);
  platform::Signals signals;
  const TemporaryFolder folder;
  const fs::path file = folder.path() / "report.json";
  launch.environment["SHOAL_CHECK"] = file;
  launch.out = options.json ? STDERR_FILENO : STDOUT_FILENO;
  launch.err = STDERR_FILENO;
  const platform::Exit exit = run_to_end(launch, signals);

  try {
    const Json report = store::is_present(file)
                            ? store::parse_object(store::MappedFile(file).text())
                            : report_of_absence(options.script.path, exit);
    const std::string words = in_words(options.script.path, report);
    std::fputs((options.json ? store::to_text(report, 2) + '\n' : words).c_str(), stdout);
    return report.at("meets_contract").get<bool>() ? kExitDone : kExitFailed;
  } catch (const std::exception& error) {
    throw Error("the script's report cannot be read: {}", error.what());
  }
}

}  // namespace shoal::cli
