// A range of address space that is unmapped with its owner.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <span>
#include <utility>

namespace shoal::net {

constexpr std::size_t round_up(std::size_t value, std::size_t unit) {
  return (value + unit - 1) / unit * unit;
}

class Mapping {
 public:
  Mapping() = default;
  // Takes mmap's arguments. If that fails, this is empty and errno says why.
  Mapping(std::size_t size, int protection, int flags, int descriptor = -1) {
    void* start = ::mmap(nullptr, size, protection, flags, descriptor, 0);
    if (start != MAP_FAILED) bytes_ = {static_cast<std::byte*>(start), size};
  }
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Mapping() {
    if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
  }

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }
  explicit operator bool() const { return !bytes_.empty(); }

  // Advice is only that, so a kernel that lacks it is no error.
  void advise(int advice) const { ::madvise(bytes_.data(), bytes_.size(), advice); }

 private:
  std::span<std::byte> bytes_;
};

}  // namespace shoal::net
