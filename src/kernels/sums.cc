// Sums of gradients and of their squares.
//
// Value i is squared into *lane* i % kLanes, whatever the vector width. Lanes are floats, for
// speed, and are emptied into doubles after every *block*, for accuracy.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "kernels/ieee_mode.h"
#include "kernels/kernels.h"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sums.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, 16>;
constexpr std::size_t kLanes = 64;
constexpr std::size_t kBlock = 32 * kLanes;

// `produce(d, i)` gives the vector of values at i. It is called once for each value, in order.
template <class Produce>
HWY_INLINE double add_squares(std::size_t size, const Produce& produce) {
  const Floats d;
  const hn::CappedTag<float, 1> one;
  std::array<double, kLanes> totals{};
  for (std::size_t i = 0; i < size;) {
    const std::size_t end = std::min(size, i + kBlock);
    HWY_ALIGN std::array<float, kLanes> lanes{};
    for (; i + kLanes <= end; i += kLanes) {
      for (std::size_t lane = 0; lane < kLanes; lane += hn::Lanes(d)) {
        const auto values = produce(d, i + lane);
        hn::Store(hn::Add(hn::Load(d, &lanes[lane]), hn::Mul(values, values)), d, &lanes[lane]);
      }
    }
    for (; i < end; ++i) {
      const float value = hn::GetLane(produce(one, i));
      lanes[i % kLanes] += value * value;
    }
    for (std::size_t lane = 0; lane < kLanes; ++lane) totals[lane] += lanes[lane];
  }
  return std::accumulate(totals.begin(), totals.end(), 0.0);
}

struct Read {
  const float* values;

  template <class D>
  HWY_INLINE hn::Vec<D> operator()(D d, std::size_t i) const {
    return hn::LoadU(d, values + i);
  }
};

struct Combine {
  const Term* terms;
  std::size_t count;
  float* out;

  template <class D>
  HWY_INLINE hn::Vec<D> operator()(D d, std::size_t i) const {
    auto sum = hn::Mul(hn::Set(d, terms[0].scale), hn::LoadU(d, terms[0].values + i));
    for (std::size_t k = 1; k < count; ++k) {
      sum = hn::Add(sum, hn::Mul(hn::Set(d, terms[k].scale), hn::LoadU(d, terms[k].values + i)));
    }
    hn::StoreU(sum, d, out + i);
    return sum;
  }
};

double squares(const float* values, std::size_t size) { return add_squares(size, Read{values}); }

double combine(const Term* terms, std::size_t count, float* out, std::size_t size) {
  return add_squares(size, Combine{terms, count, out});
}

}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::kernels {
namespace {

HWY_EXPORT(squares);
HWY_EXPORT(combine);

// A lane overflows from values of about 1e19 on, and a double never does.
double unless_overflowed(double sum, std::span<const float> values) {
  if (!std::isinf(sum)) return sum;
  sum = 0;
  for (const double value : values) sum += value * value;
  return sum;
}

}  // namespace

double sum_of_squares(std::span<const float> values) {
  const IeeeMode mode;
  return unless_overflowed(HWY_DYNAMIC_DISPATCH(squares)(values.data(), values.size()), values);
}

double weighted_sum(std::span<const Term> terms, std::span<float> out) {
  if (terms.empty()) {
    std::fill(out.begin(), out.end(), 0.0F);
    return 0;
  }
  const IeeeMode mode;
  return unless_overflowed(
      HWY_DYNAMIC_DISPATCH(combine)(terms.data(), terms.size(), out.data(), out.size()), out);
}

}  // namespace shoal::kernels
#endif
