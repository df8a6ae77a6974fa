#include "net/page_lender.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <cerrno>
#include <csignal>
#include <ctime>

namespace shoal::net {
namespace {

// Below this, the extra system calls cost more than the copy.
constexpr std::size_t kSmallestLoan = std::size_t{64} << 10;
// Larger is hardly faster, and a user's pipes may hold only 64 MiB together.
constexpr int kPipeBytes = 256 << 10;

// splice has no MSG_NOSIGNAL, and how the process treats SIGPIPE is not ours to change.
class QuietSigpipe {
 public:
  QuietSigpipe() {
    sigemptyset(&sigpipe_);
    sigaddset(&sigpipe_, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &sigpipe_, &before_);
  }
  QuietSigpipe(const QuietSigpipe&) = delete;
  QuietSigpipe& operator=(const QuietSigpipe&) = delete;
  ~QuietSigpipe() {
    // A splice that moved some bytes before it failed raises the signal without reporting EPIPE.
    const int error = errno;
    const timespec no_wait{};
    sigtimedwait(&sigpipe_, nullptr, &no_wait);
    pthread_sigmask(SIG_SETMASK, &before_, nullptr);
    errno = error;
  }

 private:
  sigset_t sigpipe_{};
  sigset_t before_{};
};

}  // namespace

bool PageLender::wants(Bytes bytes) const {
  return in_pipe_ > 0 || (!forbidden_ && bytes.size() >= kSmallestLoan);
}

bool PageLender::fill_pipe(Bytes bytes) {
  if (!pipe_[0]) {
    pipe_ = GuardedDescriptor::open_pipe();
    if (!pipe_[0] || ::fcntl(pipe_[1].get(), F_SETPIPE_SZ, kPipeBytes) < 0) return false;
  }
  const iovec part{const_cast<std::byte*>(bytes.data()), bytes.size()};
  const ssize_t count = ::vmsplice(pipe_[1].get(), &part, 1, SPLICE_F_NONBLOCK);
  if (count <= 0) return false;
  in_pipe_ = count;
  return true;
}

ssize_t PageLender::write(int socket, Bytes bytes) {
  const QuietSigpipe quiet;
  std::size_t written = 0;
  while (written < bytes.size() && (in_pipe_ > 0 || fill_pipe(bytes.subspan(written)))) {
    const ssize_t count =
        ::splice(pipe_[0].get(), nullptr, socket, nullptr, in_pipe_, SPLICE_F_NONBLOCK);
    if (count < 0 && errno != EAGAIN && errno != EINTR) {
      if (errno == ENOSYS || errno == EINVAL || errno == EPERM) break;
      return -1;
    }
    if (count <= 0) return static_cast<ssize_t>(written);
    written += count;
    in_pipe_ -= count;
    if (in_pipe_ > 0) return static_cast<ssize_t>(written);
  }
  if (written > 0) return static_cast<ssize_t>(written);
  forbidden_ = true;
  pipe_ = {};
  in_pipe_ = 0;
  return ::send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

}  // namespace shoal::net
