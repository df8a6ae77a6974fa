// A log that cannot fill the disk, and that a full disk cannot turn into a failure.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "base/descriptor.h"

namespace shoal::store {

using Warn = std::function<void(const std::string&)>;

// Appends to a file. One that would pass `limit` bytes becomes PATH.1, in place of the one before.
class BoundedLog {
 public:
  BoundedLog(std::filesystem::path path, std::uint64_t limit, Warn warn);

  // Writes all of the text or none, so that no line is torn. `warn` hears of the first failure.
  void append(std::string_view text);
  // A muted log drops what it is given, and leaves the file to another writer.
  void set_muted(bool muted);

 private:
  bool open();
  bool make_room(std::size_t bytes);
  bool write(std::string_view text);

  std::filesystem::path path_;
  std::uint64_t limit_;
  Warn warn_;
  Descriptor file_;
  std::uint64_t size_ = 0;
  bool warned_ = false;
  bool muted_ = false;
};

}  // namespace shoal::store
