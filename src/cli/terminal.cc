#include "cli/terminal.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

#include "platform/process.h"

namespace shoal::cli {
namespace {

constexpr int kLauncher = -1;
constexpr std::string_view kEraseLine = "\r\x1b[K";

// Errors are ignored: with nobody reading, the logs still have everything.
void write_fully(int fd, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = ::write(fd, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(static_cast<std::size_t>(written));
    } else if (errno == EAGAIN) {
      pollfd watched{.fd = fd, .events = POLLOUT};
      ::poll(&watched, 1, -1);
    } else if (errno != EINTR) {
      return;
    }
  }
}

// A line that wrapped could not be erased.
std::string_view fitted(std::string_view text, int fd) {
  winsize size{};
  const bool known = ::ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  std::size_t room = (known ? size.ws_col : 80) - 1;
  if (room >= text.size()) return text;
  while (room > 0 && (static_cast<unsigned char>(text[room]) & 0xc0U) == 0x80U) --room;  // UTF-8
  return text.substr(0, room);
}

bool same_file(int a, int b) {
  struct stat first {};
  struct stat second {};
  return ::fstat(a, &first) == 0 && ::fstat(b, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

}  // namespace

class Terminal::Writer {
 public:
  Writer(int out, int err) : out_(out), err_(err) {}

  // `ends_line` is whether the progress line may be drawn after it.
  void add(Stream stream, std::string text, bool ends_line) {
    const std::lock_guard lock(mutex_);
    waiting_bytes_ += text.size();
    waiting_.push_back({stream == Stream::Out ? out_ : err_, std::move(text)});
    while (waiting_bytes_ > kMostWaitingBytes && waiting_.size() > 1) {
      waiting_bytes_ -= waiting_.front().text.size();
      waiting_.pop_front();
      dropped_ = true;
    }
    at_line_start_ = ends_line;
    wake();
  }

  void set_progress(const std::string& text) {
    const std::lock_guard lock(mutex_);
    if (std::exchange(progress_, text) != text) wake();
  }

  bool drain(Duration patience) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, patience, [&] { return !has_work_ && !writing_; });
  }

  void stop() {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
    changed_.notify_all();
  }

  void run() {
    bool drawn = false;
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return has_work_ || stopped_; });
      if (stopped_) return;
      const std::deque<Text> batch = std::exchange(waiting_, {});
      const std::string progress = at_line_start_ ? progress_ : "";
      const bool dropped = std::exchange(dropped_, false);
      waiting_bytes_ = 0;
      has_work_ = false;
      writing_ = true;
      lock.unlock();

      if (drawn) write_fully(err_, kEraseLine);
      if (dropped)
        write_fully(err_, "shoal: output was skipped, as nothing read it; see the logs\n");
      for (const auto& [fd, text] : batch) write_fully(fd, text);
      drawn = !progress.empty();
      if (drawn) write_fully(err_, fitted(progress, err_));

      lock.lock();
      writing_ = false;
      changed_.notify_all();
    }
  }

 private:
  struct Text {
    int fd;
    std::string text;
  };

  void wake() {
    has_work_ = true;
    changed_.notify_all();
  }

  const int out_;
  const int err_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Text> waiting_;
  std::size_t waiting_bytes_ = 0;
  std::string progress_;
  bool at_line_start_ = true;
  bool dropped_ = false;
  bool has_work_ = false;
  bool writing_ = false;
  bool stopped_ = false;
};

Terminal::Terminal(int out, int err)
    : redraws_(::isatty(err) != 0 && platform::current_environment()["TERM"] != "dumb"),
      one_screen_(same_file(out, err)),
      writer_(std::make_shared<Writer>(out, err)),
      thread_([writer = writer_] { writer->run(); }) {}

Terminal::~Terminal() {
  set_progress({});
  const bool drained = drain(std::chrono::seconds(1));
  writer_->stop();
  if (drained) {
    thread_.join();
  } else {
    thread_.detach();  // it is stuck in write(), and owns all that it uses
  }
}

void Terminal::show(unsigned worker, Stream stream, const std::string& text) {
  write(static_cast<int>(worker), stream, text);
}

void Terminal::print(const std::string& text) { write(kLauncher, Stream::Err, text); }

void Terminal::set_progress(const std::string& text) {
  if (redraws_) writer_->set_progress(text);
}

bool Terminal::drain(Duration patience) { return writer_->drain(patience); }

void Terminal::write(int author, Stream stream, const std::string& text) {
  if (text.empty()) return;
  std::optional<int>& open = open_line_.at(stream == Stream::Err || one_screen_ ? 0 : 1);
  const bool interrupts = open && *open != author;
  open = text.ends_with('\n') ? std::nullopt : std::optional(author);
  writer_->add(stream, interrupts ? '\n' + text : text, !open_line_[0]);
}

}  // namespace shoal::cli
