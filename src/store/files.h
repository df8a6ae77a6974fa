// Files that appear whole or not at all, and files read in place. Failures throw shoal::Error.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/descriptor.h"

namespace shoal::store {

inline Bytes bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

inline std::string_view text_of(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

struct FileSummary {
  std::uint64_t bytes = 0;
  std::uint64_t checksum = 0;  // fingerprint() of the whole file
};

enum class Durability : std::uint8_t { Synced, Cached };

// Written under a temporary name, and removed again unless commit() succeeds.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path, mode_t mode = 0600);
  ~AtomicFile();

  void write(Bytes bytes);
  FileSummary commit(Durability durability = Durability::Synced);

 private:
  struct Hash;
  std::filesystem::path path_;
  std::filesystem::path temporary_;
  Descriptor file_;
  std::unique_ptr<Hash> hash_;
  std::uint64_t bytes_ = 0;
};

FileSummary write_file(const std::filesystem::path& path, Bytes bytes,
                       Durability durability = Durability::Synced);

// Whether a name is one that an interrupted AtomicFile leaves behind.
bool is_temporary(std::string_view name);

// The bytes stay readable if the file is removed or replaced meanwhile.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);

  [[nodiscard]] Bytes bytes() const { return {data_.get(), size_}; }
  [[nodiscard]] std::string_view text() const { return text_of(bytes()); }

 private:
  std::shared_ptr<const std::byte> data_;
  std::size_t size_ = 0;
};

// False, with errno set, if some of the bytes were not written.
bool write_all(const Descriptor& file, Bytes bytes);

// Makes a private folder, durably, unless it is there. Its parent must exist.
void make_folder(const std::filesystem::path& path);

// Sorted, and empty if there is no such folder.
std::vector<std::string> names_in(const std::filesystem::path& folder);

// Removes a file, if it is there.
void remove_file(const std::filesystem::path& path);

bool is_present(const std::filesystem::path& path);

}  // namespace shoal::store
