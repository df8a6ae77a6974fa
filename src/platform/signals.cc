#include "platform/signals.h"

#include <fcntl.h>
#include <sys/signalfd.h>

#include "base/error.h"

namespace shoal::platform {

Signals::Signals() {
  sigset_t taken;
  sigemptyset(&taken);
  for (const int signal : {SIGCHLD, SIGINT, SIGTERM, SIGUSR1}) sigaddset(&taken, signal);
  struct sigaction hangup {};
  ::sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaddset(&taken, SIGHUP);

  fd_ = Descriptor(::signalfd(-1, &taken, SFD_NONBLOCK | SFD_CLOEXEC));
  if (!fd_) throw Error("cannot watch for signals: {}", system_reason());
  ::pthread_sigmask(SIG_BLOCK, &taken, &before_);
}

Signals::~Signals() {
  take_stop_request();
  ::pthread_sigmask(SIG_SETMASK, &before_, nullptr);
}

int Signals::take_stop_request() {
  int stop = 0;
  signalfd_siginfo info{};
  while (::read(fd_.get(), &info, sizeof info) > 0) {
    if (info.ssi_signo != SIGCHLD) stop = static_cast<int>(info.ssi_signo);
  }
  return stop;
}

void prepare_process() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // If it was inherited as ignored, the kernel would throw the children's statuses away.
  std::signal(SIGCHLD, SIG_DFL);
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(fd, F_GETFD) < 0) ::open("/dev/null", O_RDWR);  // takes the lowest free number
  }
}

}  // namespace shoal::platform
