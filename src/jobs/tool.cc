#include "jobs/tool.h"

#include <poll.h>
#include <sys/mman.h>

#include <array>
#include <cstdio>

#include "base/error.h"
#include "base/units.h"

namespace shoal::jobs {
namespace {

Descriptor file_in_memory(std::string_view text) {
  Descriptor file(::memfd_create("input", MFD_CLOEXEC));
  if (!file || ::pwrite(file.get(), text.data(), text.size(), 0) != std::ssize(text)) {
    throw Error("cannot make a file in memory: {}", system_reason());
  }
  return file;
}

}  // namespace

platform::Launch launch_of_tool(Words command) {
  const auto program = platform::find_program(command.front());
  if (!program) throw InputError("there is no {} on PATH", command.front());
  command.front() = *program;
  platform::Launch launch{std::move(command), platform::current_environment()};
  // A user's defaults for these would hide a job, or ask whether to cancel it.
  std::erase_if(launch.environment, [](const auto& variable) {
    return variable.first.starts_with("SQUEUE_") || variable.first.starts_with("SCANCEL_");
  });
  return launch;
}

std::string call_tool(const Words& command, std::string_view input, Duration patience) {
  return call_tool(launch_of_tool(command), input, patience);
}

std::string call_tool(platform::Launch launch, std::string_view input, Duration patience) {
  const std::string name = std::filesystem::path(launch.arguments.front()).filename();
  const Descriptor in = file_in_memory(input);
  launch.in = in.get();
  platform::Process process(launch);

  const Time deadline = std::chrono::steady_clock::now() + patience;
  std::string out;
  std::string err;
  std::optional<platform::Exit> exit;
  while (!exit) {
    if (std::chrono::steady_clock::now() > deadline) {
      throw Error("{} gave no answer in {}", name, format_duration(patience));
    }
    std::array<pollfd, 2> pipes{{{process.out().fd(), POLLIN}, {process.err().fd(), POLLIN}}};
    ::poll(pipes.data(), pipes.size(), 10);
    exit = process.exit();  // before the last read, so that nothing is missed
    out += process.out().read();
    err += process.err().read();
  }
  if (!exit->is_success()) {
    err.erase(err.find_last_not_of('\n') + 1);
    throw Error("{} {}: {}", name, describe(*exit), err);
  }
  std::fputs(err.c_str(), stderr);
  return out;
}

}  // namespace shoal::jobs
