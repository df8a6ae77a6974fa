#include "cli/adoptee.h"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

namespace shoal::cli {

Adoptee::Adoptee() : pid_(::getppid()) { ::fcntl(STDIN_FILENO, F_SETFL, O_NONBLOCK); }

void Adoptee::hand_over(const platform::Environment& variables) const {
  for (const auto& [name, value] : variables)
    std::printf("%s=%s%c", name.c_str(), value.c_str(), 0);
  std::fflush(stdout);
  ::dup2(STDERR_FILENO, STDOUT_FILENO);
}

std::optional<platform::Exit> Adoptee::take_exit() {
  if (ended_) return std::nullopt;
  unsigned char status = 0;
  const ssize_t count = ::read(STDIN_FILENO, &status, 1);
  // Its loader workers may hold the pipe open after its death.
  ended_ = count >= 0 || given_up_ || ::getppid() != pid_;
  if (!ended_) return std::nullopt;
  return count > 0 ? platform::Exit{.status = status} : platform::Exit{.signal = SIGKILL};
}

}  // namespace shoal::cli
