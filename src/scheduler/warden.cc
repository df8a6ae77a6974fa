// The warden's side. It has one thread, so its child may do anything between fork() and exec().
#include "scheduler/warden.h"

#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <deque>
#include <fstream>
#include <thread>

#include "base/time.h"
#include "base/wall_clock.h"
#include "jobs/environment_file.h"
#include "platform/signals.h"
#include "store/json.h"

namespace shoal::scheduler {
namespace fs = std::filesystem;
namespace {

using namespace std::chrono_literals;
using store::Json;

constexpr Duration kTimeForStragglers = 2s;
constexpr Duration kReadSpeedEvery = 200ms;  // so a job that floods its FIFO only slows itself
constexpr std::size_t kSpeedsKept = 15;
constexpr std::size_t kLongestSpeedLine = 64;
constexpr int kCannotStart = 127;

void leave_note(const fs::path& path, Json note, store::Durability durability) {
  note["version"] = kWardenVersion;
  store::write_file(path, store::bytes_of(store::to_text(note)), durability);
}

void or_throw(bool worked, const std::string& what) {
  if (!worked) throw Error("cannot {}: {}", what, system_reason());
}

void drop_to_user(const Json& orders) {
  const uid_t uid = orders.at("uid");
  const gid_t gid = orders.at("gid");
  const std::vector<gid_t> groups = orders.at("groups");
  if (::geteuid() != 0) {
    errno = EPERM;
    return or_throw(uid == ::geteuid(), fmt::format("become user {}", uid));
  }
  or_throw(::setgroups(groups.size(), groups.data()) == 0 && ::setresgid(gid, gid, gid) == 0 &&
               ::setresuid(uid, uid, uid) == 0,
           fmt::format("become user {}", uid));
}

// Other users can read why a job failed, so nothing of the file is quoted but the number.
void check_environment_version(std::istream& saved) {
  std::string record;
  std::getline(saved, record, '\0');
  unsigned version = 0;
  if (record.starts_with(jobs::kEnvironmentMark)) {
    std::from_chars(record.data() + jobs::kEnvironmentMark.size(), record.data() + record.size(),
                    version);
  }
  if (version == 0) throw Error("its environment file has no format version: submit it again");
  if (version > jobs::kEnvironmentVersion) {
    throw Error(
        "its environment file has format version {}, and the scheduler reads up to {}: upgrade "
        "the scheduler's Shoal",
        version, jobs::kEnvironmentVersion);
  }
}

// No path of the user's is touched, and none of their variables is set, until this is the user.
[[noreturn]] void become_script(const Json& orders, const fs::path& speed) {
  ::setpgid(0, 0);
  for (int signal = 1; signal < NSIG; ++signal) std::signal(signal, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  drop_to_user(orders);

  const fs::path folder = orders.at("submission").get<std::string>();
  const fs::path log = folder / "output.log";
  const int out = ::open(log.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
  or_throw(out >= 0 && ::dup2(out, STDOUT_FILENO) >= 0 && ::dup2(out, STDERR_FILENO) >= 0,
           "write " + log.string());
  std::ifstream saved(folder / "environment");
  or_throw(saved.is_open(), "read " + (folder / "environment").string());
  check_environment_version(saved);
  ::clearenv();
  for (std::string entry; std::getline(saved, entry, '\0');) {
    const std::size_t equals = entry.find('=');
    if (equals == std::string::npos || entry.starts_with("CUDA_MPS_")) continue;
    ::setenv(entry.substr(0, equals).c_str(), entry.c_str() + equals + 1, 1);
  }
  saved.close();
  for (const auto& variable : orders.at("variables").items()) {
    ::setenv(variable.key().c_str(), variable.value().get<std::string>().c_str(), 1);
  }
  ::setenv(kSpeedVariable, speed.c_str(), 1);
  const std::string role = orders.at("role");
  ::execl("/bin/bash", "bash", (folder / "script.sh").c_str(), role.c_str(), nullptr);
  throw Error("cannot run /bin/bash: {}", system_reason());
}

class Speedometer {
 public:
  explicit Speedometer(const fs::path& folder)
      : note_(folder / "speed.json"),
        pipe_(Descriptor(::open((folder / "speed").c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC))) {}

  [[nodiscard]] int fd() const { return pipe_.fd(); }

  void read() {
    const unsigned before = reports_;
    for (const char c : pipe_.read()) {
      if (c == '\n') {
        take(std::exchange(line_, {}));
      } else if (line_.size() <= kLongestSpeedLine && c != ' ' && c != '\r') {
        line_ += c;
      }
    }
    if (reports_ == before) return;
    std::vector<double> sorted(recent_.begin(), recent_.end());
    std::ranges::sort(sorted);
    // A full disk must not end the job.
    failure_of([&] {
      leave_note(note_, {{"speed", sorted[sorted.size() / 2]}, {"reports", reports_}},
                 store::Durability::Cached);
    });
  }

 private:
  void take(const std::string& line) {
    double speed = 0;
    const auto [end, error] = std::from_chars(line.data(), line.data() + line.size(), speed);
    if (error != std::errc{} || end != line.data() + line.size() ||
        line.size() > kLongestSpeedLine || !(speed >= 1e-12 && speed <= 1e18)) {
      return;
    }
    recent_.push_back(speed);
    if (recent_.size() > kSpeedsKept) recent_.pop_front();
    ++reports_;
  }

  fs::path note_;
  platform::Pipe pipe_;
  std::string line_;
  std::deque<double> recent_;
  unsigned reports_ = 0;
};

// Every process of the run stays a descendant, since orphans pass to the warden. Only its own
// children are signalled by number, which cannot pass to a stranger until they are reaped.
class Warden {
 public:
  Warden(const fs::path& folder, const Json& orders)
      : grace_(from_seconds(orders.at("grace_s"))), speedometer_(folder) {
    std::array<int, 2> ends{};
    or_throw(::pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) == 0, "make a pipe");
    complaints_ = platform::Pipe(Descriptor(ends[0]));
    const Descriptor complain(ends[1]);
    or_throw(::prctl(PR_SET_CHILD_SUBREAPER, 1) == 0, "adopt orphans");
    script_ = ::fork();
    or_throw(script_ >= 0, "start a process");
    if (script_ == 0) {
      ::close(kControlFd);
      ::close(control_.fd());
      const std::string problem = failure_of([&] { become_script(orders, folder / "speed"); });
      store::write_all(complain, store::bytes_of(problem));
      ::_exit(kCannotStart);
    }
    ::setpgid(script_, script_);
  }

  Json watch() {
    for (Time speed_at{}; reap();) {
      const Time now = std::chrono::steady_clock::now();
      if (now >= kill_at_) signal_children(SIGKILL);
      const bool listens = now >= speed_at;
      std::array<pollfd, 3> fds{{{.fd = signals_.fd(), .events = POLLIN},
                                 {.fd = control_.fd(), .events = POLLIN},
                                 {.fd = listens ? speedometer_.fd() : -1, .events = POLLIN}}};
      ::poll(fds.data(), fds.size(), listens && kill_at_ == kNever ? -1 : 50);
      if (fds[2].revents != 0) {
        speedometer_.read();
        speed_at = std::chrono::steady_clock::now() + kReadSpeedEvery;
      }
      // The warden's own SIGTERM means that the machine is going down. The script has had one too,
      // and may have exited of it already.
      const bool goes_down = signals_.take_stop_request() != 0;
      if (goes_down || (!control_.read().empty() && reap())) stop();
    }
    speedometer_.read();
    return {{"status", exit_->status},
            {"signal", exit_->signal},
            {"was_signalled", was_signalled_},
            {"problem", complaints_.read()}};
  }

 private:
  // False once no process is left.
  bool reap() {
    for (;;) {
      int status = 0;
      const pid_t pid = ::waitpid(-1, &status, WNOHANG);
      if (pid <= 0) return pid == 0;
      if (pid != script_) continue;
      exit_ = WIFEXITED(status) ? platform::Exit{.status = WEXITSTATUS(status)}
                                : platform::Exit{.signal = WTERMSIG(status)};
      // A shell dies of SIGTERM at once, while the program under it has its grace for saving.
      if (was_signalled_) continue;
      signal_children(SIGTERM);
      kill_at_ = std::chrono::steady_clock::now() + kTimeForStragglers;
    }
  }

  void stop() {
    if (exit_ || std::exchange(was_signalled_, true)) return;
    if (::getpgid(script_) != script_) ::kill(script_, SIGTERM);
    ::kill(-script_, SIGTERM);
    kill_at_ = std::chrono::steady_clock::now() + grace_;
  }

  void signal_children(int signal) const {
    if (!exit_) ::kill(-script_, signal);
    for (const ProcessEntry& process : list_processes()) {
      if (process.parent == ::getpid()) ::kill(process.pid, signal);
    }
  }

  const Duration grace_;
  platform::Signals signals_;
  platform::Pipe control_{Descriptor(::dup(kControlFd))};
  platform::Pipe complaints_;
  Speedometer speedometer_;
  pid_t script_ = 0;
  std::optional<platform::Exit> exit_;
  bool was_signalled_ = false;
  Time kill_at_ = kNever;
};

}  // namespace

int run_warden(const fs::path& folder) {
  // The scheduler takes its closing for the warden's end, so it stays open until the process exits.
  if (::fcntl(kControlFd, F_GETFD) < 0) throw InputError("only the scheduler starts a warden");
  ::prctl(PR_SET_NAME, "warden");
  Json outcome;
  try {
    Json orders;
    store::read_versioned(folder / "orders.json", kWardenVersion,
                          [&orders](const Json& json) { orders = json; });
    leave_note(folder / "begun.json", {{"boot", boot_id()}, {"session", ::getsid(0)}},
               store::Durability::Synced);
    outcome = Warden(folder, orders).watch();
  } catch (const std::exception& error) {
    outcome = {{"status", kCannotStart},
               {"signal", 0},
               {"was_signalled", false},
               {"problem", error.what()}};
  }
  outcome["ended"] = seconds_since_1970();
  const auto save = [&] {
    leave_note(folder / "outcome.json", outcome, store::Durability::Synced);
  };
  // The disk may be full for a while, and the status must not be lost.
  while (!failure_of(save).empty() && store::is_present(folder)) std::this_thread::sleep_for(1s);
  return 0;
}

}  // namespace shoal::scheduler
