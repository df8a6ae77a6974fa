#include "store/bounded_log.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <cstdio>

#include "store/files.h"

namespace shoal::store {

BoundedLog::BoundedLog(std::filesystem::path path, std::uint64_t limit, Warn warn)
    : path_(std::move(path)), limit_(limit), warn_(std::move(warn)) {}

void BoundedLog::set_muted(bool muted) {
  muted_ = muted;
  if (muted) file_.close();
}

void BoundedLog::append(std::string_view text) {
  if (muted_) return;
  if ((file_ || open()) && make_room(text.size()) && write(text)) return;
  const std::string reason = system_reason();
  if (!std::exchange(warned_, true)) {
    warn_(fmt::format("cannot write {}: {}; the job goes on, but this log will have gaps",
                      path_.string(), reason));
  }
}

bool BoundedLog::open() {
  file_ = Descriptor(::open(path_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  if (!file_) return false;
  const off_t end = ::lseek(file_.get(), 0, SEEK_END);
  size_ = end > 0 ? static_cast<std::uint64_t>(end) : 0;
  // A crash may have cut the last line short, and the next must not join it.
  char last = '\n';
  const bool torn = end > 0 && ::pread(file_.get(), &last, 1, end - 1) == 1 && last != '\n';
  return !torn || write("\n");
}

bool BoundedLog::make_room(std::size_t bytes) {
  if (size_ == 0 || size_ + bytes <= limit_) return true;
  const std::string older = path_.string() + ".1";
  return (::rename(path_.c_str(), older.c_str()) == 0 || errno == ENOENT) && open();
}

bool BoundedLog::write(std::string_view text) {
  if (write_all(file_, bytes_of(text))) {
    size_ += text.size();
    return true;
  }
  const int reason = errno;
  if (::ftruncate(file_.get(), static_cast<off_t>(size_)) != 0) file_.close();
  errno = reason;
  return false;
}

}  // namespace shoal::store
