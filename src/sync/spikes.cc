#include "sync/spikes.h"

#include <algorithm>
#include <cmath>

namespace shoal::sync {
namespace {

// Both are times the usual norm. The second keeps one spike from hiding the next.
constexpr double kSpike = 1.5;
constexpr double kMostRemembered = 2;
constexpr double kNewestWeight = 0.1;

}  // namespace

Damping damp_spike(double norm, double part_of_batch, double usual_norm) {
  if (usual_norm == 0) return {1, norm};
  const double factor = norm > kSpike * usual_norm ? kSpike * usual_norm / norm : 1;
  return {std::max(factor, std::min(part_of_batch, 1.0)),
          std::lerp(usual_norm, std::min(norm, kMostRemembered * usual_norm), kNewestWeight)};
}

}  // namespace shoal::sync
