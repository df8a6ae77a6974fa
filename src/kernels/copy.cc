// Copies that bypass the cache, and the marks that tell whether their source has changed since.
//
// The bits of value i are stirred into *lane* i % kLanes. Stirring is one-to-one, so a change of
// one value always shows in its lane. It is not linear, so unlike in a checksum, changes to signs,
// exponents or order cancel only by chance: once in 2^32 for each lane that they touch.
#include <algorithm>
#include <array>

#include "base/bytes.h"
#include "kernels/kernels.h"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/copy.cc"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, 16>;
constexpr std::size_t kLanes = 64;
constexpr std::size_t kLineBytes = 64;
// A smaller copy evicts little, and its reader may well find it in the cache.
constexpr std::size_t kFewestToStream = 32 * std::size_t{1024};

template <class D>
HWY_INLINE void stir(D /*floats*/, hn::Vec<D> values, std::uint32_t* lanes) {
  const hn::RebindToUnsigned<D> d;
  const auto mixed = hn::Xor(hn::LoadU(d, lanes), hn::BitCast(d, values));
  const auto spread = hn::Mul(mixed, hn::Set(d, 0x9E3779B1U));
  hn::StoreU(hn::Xor(spread, hn::ShiftRight<16>(spread)), d, lanes);
}

enum class Output { None, Cached, Streamed };

// Each value is read once, so the mark is that of the copy even if the source changes meanwhile.
template <Output kOutput, bool kMarks>
HWY_INLINE std::uint64_t pass(const float* from, std::size_t size, float* to) {
  const Floats d;
  const hn::CappedTag<float, 1> one;
  HWY_ALIGN std::array<std::uint32_t, kLanes> lanes;
  lanes.fill(static_cast<std::uint32_t>(size) | 0x80000000U);

  // Streaming stores must be aligned, so the vectors start after a head, and the lanes with them.
  std::size_t head = 0;
  if constexpr (kOutput == Output::Streamed) {
    head = (-reinterpret_cast<std::uintptr_t>(to) % kLineBytes) / sizeof(float);
  }
  const std::size_t tail = size - (size - head) % kLanes;
  const auto singly = [&](std::size_t begin, std::size_t end) HWY_ATTR {
    for (std::size_t i = begin; i < end; ++i) {
      const auto value = hn::LoadU(one, from + i);
      if constexpr (kMarks) stir(one, value, &lanes[i % kLanes]);
      if constexpr (kOutput != Output::None) hn::StoreU(value, one, to + i);
    }
  };

  singly(0, head);
  std::rotate(lanes.begin(), lanes.begin() + head, lanes.end());
  for (std::size_t i = head; i < tail; i += kLanes) {
    for (std::size_t lane = 0; lane < kLanes; lane += hn::Lanes(d)) {
      const auto values = hn::LoadU(d, from + i + lane);
      if constexpr (kMarks) stir(d, values, &lanes[lane]);
      if constexpr (kOutput == Output::Cached) hn::StoreU(values, d, to + i + lane);
      if constexpr (kOutput == Output::Streamed) hn::Stream(values, d, to + i + lane);
    }
  }
  std::rotate(lanes.begin(), lanes.end() - head, lanes.end());
  singly(tail, size);

  // Streamed stores are not ordered by the release that hands the copy to its reader.
  if constexpr (kOutput == Output::Streamed) hwy::FlushStream();
  return kMarks ? fingerprint(std::as_bytes(std::span(lanes))) : 0;
}

void copy_only(const float* from, std::size_t size, float* to) {
  if (size < kFewestToStream) {
    std::copy_n(from, size, to);
  } else {
    pass<Output::Streamed, false>(from, size, to);
  }
}

std::uint64_t mark_only(const float* from, std::size_t size) {
  return pass<Output::None, true>(from, size, nullptr);
}

std::uint64_t copy_marking(const float* from, std::size_t size, float* to) {
  return size < kFewestToStream ? pass<Output::Cached, true>(from, size, to)
                                : pass<Output::Streamed, true>(from, size, to);
}

}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::kernels {
namespace {

HWY_EXPORT(copy_only);
HWY_EXPORT(mark_only);
HWY_EXPORT(copy_marking);

}  // namespace

void stream_copy(std::span<const float> from, float* to) {
  HWY_DYNAMIC_DISPATCH(copy_only)(from.data(), from.size(), to);
}

std::uint64_t change_mark(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(mark_only)(values.data(), values.size());
}

std::uint64_t copy_and_mark(std::span<const float> from, float* to) {
  return HWY_DYNAMIC_DISPATCH(copy_marking)(from.data(), from.size(), to);
}

}  // namespace shoal::kernels
#endif
