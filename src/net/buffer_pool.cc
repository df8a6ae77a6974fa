#include "net/buffer_pool.h"

#include <algorithm>
#include <bit>
#include <memory_resource>
#include <mutex>
#include <utility>

#include "net/arena.h"
#include "net/mapping.h"

namespace shoal::net {
namespace {

// Eight sizes for each power of two: few free lists, and at most an eighth wasted.
std::size_t size_class(std::size_t size) {
  return round_up(size, std::max<std::size_t>(std::bit_floor(size) / 8, 256));
}

}  // namespace

struct BufferPool::Store {
  Arena arena{{.hide_from_children = true}};
  std::mutex mutex;
  std::pmr::unsynchronized_pool_resource counts;
};

// Recycles the reference counts of buffers. Each count holds a copy of its allocator until after
// the block is destroyed, and that copy keeps the store alive.
template <class T>
struct BufferPool::Allocator {
  using value_type = T;

  explicit Allocator(std::shared_ptr<Store> owner) : store(std::move(owner)) {}
  template <class Other>
  explicit Allocator(const Allocator<Other>& other) : store(other.store) {}
  bool operator==(const Allocator&) const = default;

  T* allocate(std::size_t count) {
    const std::lock_guard lock(store->mutex);
    return static_cast<T*>(store->counts.allocate(count * sizeof(T), alignof(T)));
  }
  void deallocate(T* memory, std::size_t count) {
    const std::lock_guard lock(store->mutex);
    store->counts.deallocate(memory, count * sizeof(T), alignof(T));
  }

  std::shared_ptr<Store> store;
};

BufferPool::BufferPool() : store_(std::make_shared<Store>()) {}

BufferPool::Buffer BufferPool::take(std::size_t size) {
  auto block = std::allocate_shared<Block>(Allocator<Block>(store_),
                                           store_->arena.allocate(size_class(size)));
  const std::span<std::byte> bytes = block->bytes().first(size);
  return {bytes, std::move(block)};
}

}  // namespace shoal::net
