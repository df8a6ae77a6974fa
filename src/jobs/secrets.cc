#include "jobs/secrets.h"

#include <sys/stat.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#include "base/descriptor.h"
#include "base/error.h"

namespace shoal::jobs {
namespace fs = std::filesystem;

std::string random_hex(std::size_t bytes) {
  std::vector<unsigned char> random(bytes);
  if (::getentropy(random.data(), bytes) != 0) throw Error("no randomness: {}", system_reason());
  std::string hex;
  for (const unsigned char byte : random) hex += fmt::format("{:02x}", byte);
  return hex;
}

void make_private_folder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) throw Error("cannot create {}: {}", path.string(), error.message());
  struct stat status {};
  if (::stat(path.c_str(), &status) == 0 && status.st_uid != ::geteuid()) {
    throw Error("{} belongs to another user", path.string());
  }
  fs::permissions(path, fs::perms::owner_all, error);
  if (error) throw Error("cannot make {} private: {}", path.string(), error.message());
}

void write_private_file(const fs::path& path, std::string_view text) {
  std::string temporary = path.string() + ".XXXXXX";
  const Descriptor file(::mkstemp(temporary.data()));
  for (ssize_t written = 0; file && !text.empty(); text.remove_prefix(written)) {
    written = ::write(file.get(), text.data(), text.size());
    if (written < 0) break;
  }
  if (!file || !text.empty() || ::fsync(file.get()) != 0 ||
      ::rename(temporary.c_str(), path.c_str()) != 0) {
    const std::string reason = system_reason();
    if (file) ::unlink(temporary.c_str());
    throw Error("cannot write {}: {}", path.string(), reason);
  }
}

}  // namespace shoal::jobs
