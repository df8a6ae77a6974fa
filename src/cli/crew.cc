#include "cli/crew.h"

#include <algorithm>
#include <csignal>

namespace shoal::cli {
namespace {

constexpr std::uint64_t kLogLimitBytes = std::uint64_t{16} << 20;
// Python's resource tracker outlives a worker on purpose, to remove its shared memory.
constexpr Duration kTimeToTidy = std::chrono::seconds(1);

}  // namespace

Crew::Crew(WorkerRange range, const store::RunFolder& folder, Terminal& terminal,
           const store::Warn& warn)
    : range_(range), terminal_(terminal), router_(range, *this), processes_(range.count) {
  for (unsigned worker = 0; worker < range.count; ++worker) {
    logs_.emplace_back(folder.worker_log_path(range.first + worker), kLogLimitBytes, warn);
  }
}

int Crew::start(unsigned worker, const platform::Launch& launch) {
  processes_.at(worker) = std::make_unique<platform::Process>(launch);
  return processes_[worker]->pid();
}

void Crew::kill(unsigned worker) {
  if (processes_.at(worker)) processes_[worker]->signal_group(SIGKILL);
}

void Crew::watch(std::vector<pollfd>& fds) {
  const auto add = [&](platform::Process& process) {
    fds.push_back({.fd = process.out().fd(), .events = POLLIN});
    fds.push_back({.fd = process.err().fd(), .events = POLLIN});
  };
  for (const auto& process : processes_) {
    if (process) add(*process);
  }
  for (const Remains& remains : remains_) add(*remains.process);
}

void Crew::read_output(Time now) {
  for (unsigned worker = 0; worker < processes_.size(); ++worker) {
    if (processes_[worker]) read_output_of(worker, now);
  }
  std::erase_if(remains_, [&](const Remains& remains) {
    platform::Process& process = *remains.process;
    log(remains.worker, process.out().read() + process.err().read());
    return now >= remains.kill_at || (process.out().fd() < 0 && process.err().fd() < 0);
  });
}

std::vector<Crew::Exited> Crew::take_exits(Time now) {
  std::vector<Exited> exits;
  for (unsigned worker = 0; worker < processes_.size(); ++worker) {
    std::unique_ptr<platform::Process>& process = processes_[worker];
    const auto exit = process ? process->exit() : std::nullopt;
    if (!exit) continue;
    read_output_of(worker, now);
    router_.on_exit(worker, now);
    exits.push_back({worker, process->pid(), *exit});
    process->signal_group(SIGTERM);
    remains_.push_back({worker, std::move(process), now + kTimeToTidy});
  }
  return exits;
}

bool Crew::empty() const {
  return remains_.empty() &&
         std::ranges::all_of(processes_, [](const auto& process) { return !process; });
}

void Crew::read_output_of(unsigned worker, Time now) {
  router_.on_output(worker, Stream::Out, processes_[worker]->out().read(), now);
  router_.on_output(worker, Stream::Err, processes_[worker]->err().read(), now);
}

void Crew::log(unsigned worker, const std::string& text) {
  if (!text.empty()) logs_[worker].append(text);
}

void Crew::show(unsigned worker, Stream stream, const std::string& text) {
  terminal_.show(worker, stream, text);
}

void Crew::say(const std::string& text) { terminal_.print("shoal: " + text + '\n'); }

}  // namespace shoal::cli
