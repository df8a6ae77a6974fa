#include "sync/spikes.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

namespace shoal::sync {
namespace {

TEST(Spikes, OneIsCutTowardsTheUsualNormButNotBelowItsPart) {
  EXPECT_DOUBLE_EQ(damp_spike(3, 0.5, 2).factor, 1);
  EXPECT_DOUBLE_EQ(damp_spike(4, 0.5, 2).factor, 0.75);
  EXPECT_DOUBLE_EQ(damp_spike(400, 0.5, 2).factor, 0.5);
  EXPECT_DOUBLE_EQ(damp_spike(400, 0.5, 0).factor, 1);
}

TEST(Spikes, AWholeBatchIsNeverDamped) {
  std::mt19937_64 random(1);
  std::lognormal_distribution<double> norms(0, 3);
  double usual = 0;
  for (int step = 0; step < 1000; ++step) {
    const Damping damping = damp_spike(norms(random), step % 2 == 0 ? 1 : 1.3, usual);
    ASSERT_EQ(damping.factor, 1);
    usual = damping.usual_norm;
    ASSERT_TRUE(usual > 0 && std::isfinite(usual));
  }
}

TEST(Spikes, OneDoesNotHideTheNextButALastingRiseBecomesUsual) {
  Damping damping = damp_spike(100, 0.25, damp_spike(100, 0.25, 1).usual_norm);
  EXPECT_DOUBLE_EQ(damping.factor, 0.25);
  for (int step = 0; step < 50; ++step) damping = damp_spike(100, 0.25, damping.usual_norm);
  EXPECT_DOUBLE_EQ(damping.factor, 1);
}

}  // namespace
}  // namespace shoal::sync
