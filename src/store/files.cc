#include "store/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <cstdio>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/error.h"

namespace shoal::store {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view kTemporarySuffix = ".shoal-tmp";

[[noreturn]] void fail(const char* verb, const fs::path& path) {
  const std::string reason = system_reason();
  throw Error("cannot {} {}: {}", verb, path.string(), reason);
}

// A new name is durable only once the folder that holds it is.
void sync_parent(const fs::path& path) {
  const fs::path parent = path.has_parent_path() ? path.parent_path() : ".";
  const Descriptor folder(::open(parent.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  // Some network file systems cannot sync a folder, and say so with EINVAL.
  if (!folder || (::fsync(folder.get()) != 0 && errno != EINVAL)) fail("sync", parent);
}

fs::path temporary_for(const fs::path& path) {
  static std::atomic<unsigned> count;
  return path.parent_path() / fmt::format(".{}.{}-{}{}", path.filename().string(), ::getpid(),
                                          count++, kTemporarySuffix);
}

}  // namespace

struct AtomicFile::Hash {
  XXH3_state_t state;
};

AtomicFile::AtomicFile(fs::path path, mode_t mode)
    : path_(std::move(path)), temporary_(temporary_for(path_)), hash_(std::make_unique<Hash>()) {
  XXH3_64bits_reset(&hash_->state);
  file_ = Descriptor(
      ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, mode));
  if (!file_) fail("write", path_);
}

AtomicFile::~AtomicFile() {
  if (file_) ::unlink(temporary_.c_str());
}

void AtomicFile::write(Bytes bytes) {
  if (bytes.empty()) return;
  if (!write_all(file_, bytes)) fail("write", path_);
  XXH3_64bits_update(&hash_->state, bytes.data(), bytes.size());
  bytes_ += bytes.size();
}

FileSummary AtomicFile::commit(Durability durability) {
  const bool synced = durability == Durability::Synced;
  if (synced && ::fsync(file_.get()) != 0) fail("write", path_);
  if (::rename(temporary_.c_str(), path_.c_str()) != 0) fail("write", path_);
  file_.close();
  if (synced) sync_parent(path_);
  return {.bytes = bytes_, .checksum = XXH3_64bits_digest(&hash_->state)};
}

FileSummary write_file(const fs::path& path, Bytes bytes, Durability durability) {
  AtomicFile file(path);
  file.write(bytes);
  return file.commit(durability);
}

bool is_temporary(std::string_view name) {
  return name.starts_with('.') && name.ends_with(kTemporarySuffix);
}

MappedFile::MappedFile(const fs::path& path) {
  // Without O_NONBLOCK, a FIFO in the file's place would wait for a writer.
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct stat status {};
  if (!file || ::fstat(file.get(), &status) != 0) fail("read", path);
  if (!S_ISREG(status.st_mode)) throw Error("cannot read {}: it is not a file", path.string());
  size_ = static_cast<std::size_t>(status.st_size);
  if (size_ == 0) return;
  void* data = ::mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (data == MAP_FAILED) fail("read", path);
  data_.reset(static_cast<const std::byte*>(data),
              [data, size = size_](const std::byte*) { ::munmap(data, size); });
}

bool write_all(const Descriptor& file, Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file.get(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes = bytes.subspan(static_cast<std::size_t>(written));
  }
  return true;
}

void make_folder(const fs::path& path) {
  if (::mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) fail("create", path);
  sync_parent(path);
}

std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator at(folder, error), end; !error && at != end; at.increment(error)) {
    names.push_back(at->path().filename().string());
  }
  if (error && error != std::errc::no_such_file_or_directory &&
      error != std::errc::not_a_directory) {
    throw Error("cannot list {}: {}", folder.string(), error.message());
  }
  std::sort(names.begin(), names.end());
  return names;
}

void remove_file(const fs::path& path) {
  if (::unlink(path.c_str()) != 0 && errno != ENOENT) fail("remove", path);
}

bool is_present(const fs::path& path) { return ::access(path.c_str(), F_OK) == 0; }

}  // namespace shoal::store
