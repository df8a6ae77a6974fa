#include "platform/process.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <sstream>
#include <thread>

#include "base/error.h"

namespace shoal::platform {
namespace fs = std::filesystem;
namespace {

// No pipe holds more by default, so one read() gets all that a dead child left, while a child
// that never stops writing cannot keep the reader to itself.
constexpr std::size_t kMostAtOnce = std::size_t{1} << 20;

struct PipeEnds {
  Descriptor reader;
  Descriptor writer;
};

PipeEnds make_pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw Error("cannot make a pipe: {}", system_reason());
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

Pipe without_waiting(Descriptor reader) {
  if (reader) ::fcntl(reader.get(), F_SETFL, O_NONBLOCK);
  return Pipe(std::move(reader));
}

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (std::string& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

// The parent has other threads, so between fork() and exec() only system calls are safe.
[[noreturn]] void become(char* const* arguments, char* const* variables, pid_t parent,
                         std::optional<int> in, int out, int err, int failure) {
  ::setpgid(0, 0);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != parent) ::_exit(127);

  // Ignored and blocked signals are inherited, and the child must be able to hear them.
  for (const int signal : {SIGPIPE, SIGXFSZ, SIGINT, SIGTERM, SIGUSR1})
    std::signal(signal, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);

  if (::dup2(in ? *in : ::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO) >= 0 &&
      ::dup2(out, STDOUT_FILENO) >= 0 && ::dup2(err, STDERR_FILENO) >= 0) {
    ::execve(arguments[0], arguments, variables);
  }
  const int reason = errno;
  [[maybe_unused]] const ssize_t written = ::write(failure, &reason, sizeof reason);
  ::_exit(127);
}

void reap(pid_t pid) {
  while (::waitpid(pid, nullptr, 0) < 0 && errno == EINTR) {
  }
}

bool is_program(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) && ::access(path.c_str(), X_OK) == 0;
}

}  // namespace

std::string describe(const Exit& exit) {
  if (exit.signal == 0) return fmt::format("exited with status {}", exit.status);
  static const std::map<int, const char*> kNames{
      {SIGHUP, "SIGHUP"},   {SIGINT, "SIGINT"},   {SIGILL, "SIGILL"},   {SIGABRT, "SIGABRT"},
      {SIGBUS, "SIGBUS"},   {SIGFPE, "SIGFPE"},   {SIGKILL, "SIGKILL"}, {SIGUSR1, "SIGUSR1"},
      {SIGSEGV, "SIGSEGV"}, {SIGPIPE, "SIGPIPE"}, {SIGTERM, "SIGTERM"}};
  const auto name = kNames.find(exit.signal);
  return name == kNames.end() ? fmt::format("was killed by signal {}", exit.signal)
                              : fmt::format("was killed by {}", name->second);
}

std::string Pipe::read() {
  std::string text;
  std::array<char, 16384> block;
  while (end_ && text.size() < kMostAtOnce) {
    const ssize_t count = ::read(end_.get(), block.data(), block.size());
    if (count > 0) {
      text.append(block.data(), static_cast<std::size_t>(count));
    } else if (count < 0 && errno == EAGAIN) {
      break;
    } else if (count == 0 || errno != EINTR) {
      end_.close();
    }
  }
  return text;
}

Process::Process(const Launch& launch) {
  std::vector<std::string> arguments = launch.arguments;
  std::vector<std::string> variables;
  for (const auto& [name, value] : launch.environment) {
    variables.push_back(fmt::format("{}={}", name, value));
  }
  const std::vector<char*> argv = pointers_to(arguments);
  const std::vector<char*> envp = pointers_to(variables);
  PipeEnds out = launch.out ? PipeEnds{} : make_pipe();
  PipeEnds err = launch.err ? PipeEnds{} : make_pipe();
  PipeEnds failure = make_pipe();

  const pid_t parent = ::getpid();
  pid_ = ::fork();
  if (pid_ < 0) throw Error("cannot start a process: {}", system_reason());
  if (pid_ == 0) {
    become(argv.data(), envp.data(), parent, launch.in, launch.out.value_or(out.writer.get()),
           launch.err.value_or(err.writer.get()), failure.writer.get());
  }

  // A successful exec() closes this pipe with nothing in it. The group exists by then.
  failure.writer.close();
  int reason = 0;
  while (::read(failure.reader.get(), &reason, sizeof reason) < 0 && errno == EINTR) {
  }
  if (reason != 0) {
    reap(pid_);
    throw Error("cannot run {}: {}", arguments.front(), system_reason(reason));
  }
  out_ = without_waiting(std::move(out.reader));
  err_ = without_waiting(std::move(err.reader));
}

Process::~Process() {
  signal_group(SIGKILL);
  reap(pid_);
}

std::optional<Exit> Process::exit() const {
  siginfo_t info{};
  const int result = ::waitid(P_PID, static_cast<id_t>(pid_), &info, WEXITED | WNOHANG | WNOWAIT);
  if (result != 0 || info.si_pid == 0) return std::nullopt;
  return info.si_code == CLD_EXITED ? Exit{.status = info.si_status}
                                    : Exit{.signal = info.si_status};
}

void Process::signal_group(int signal) const {
  ::kill(-pid_, signal);
  if (::getpgid(pid_) != pid_) ::kill(pid_, signal);  // it moved to another group
}

Environment current_environment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (char* equals = std::strchr(*entry, '=')) {
      environment.emplace(std::string(*entry, equals), equals + 1);
    }
  }
  return environment;
}

std::optional<fs::path> find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) {
    return is_program(name) ? std::optional(fs::absolute(name)) : std::nullopt;
  }
  std::istringstream folders(current_environment()["PATH"]);
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (is_program(fs::path(folder) / name)) return fs::absolute(fs::path(folder) / name);
  }
  return std::nullopt;
}

unsigned usable_cores() {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    return static_cast<unsigned>(CPU_COUNT(&allowed));
  }
  return std::max(1U, std::thread::hardware_concurrency());
}

}  // namespace shoal::platform
