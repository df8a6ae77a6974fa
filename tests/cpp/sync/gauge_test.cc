#include "sync/gauge.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>

namespace shoal::sync {
namespace {

using namespace std::chrono_literals;

struct Reading {
  double rate = 0;
  Duration took{};
};

// A link that passes its first `burst` blocks at once, and then `rate` blocks a second.
Reading probe(double rate, Duration round_trip, unsigned burst = 0) {
  Time now{};
  Time free{};
  Gauge gauge(now);
  std::deque<Time> arrivals;
  for (unsigned sent = 0;;) {
    while (arrivals.size() < gauge.window()) {
      free = std::max(free, now) + (sent++ < burst ? 0s : from_seconds(1 / rate));
      arrivals.push_back(free + round_trip);
    }
    if (arrivals.empty()) return {gauge.blocks_a_second(), now - Time{}};
    gauge.on_block(now = arrivals.front());
    arrivals.pop_front();
  }
}

TEST(Gauge, FindsTheRateSoonWhateverTheBurst) {
  for (const double rate : {100.0, 900.0, 9000.0}) {
    const Reading reading = probe(rate, 200us, 8);
    EXPECT_NEAR(reading.rate, rate, 0.02 * rate);
    EXPECT_LT(reading.took, 350ms);
  }
}

TEST(Gauge, WaitsForTheWindowToFillADistantLink) {
  for (const Duration round_trip : {10ms, 30ms, 60ms}) {
    EXPECT_NEAR(probe(900, round_trip).rate, 900, 250);
  }
}

TEST(Gauge, GivesUpOnACrawlingLinkWithWhatItHas) {
  const Reading reading = probe(1, 1ms);
  EXPECT_NEAR(reading.rate, 1, 0.01);
  EXPECT_LT(reading.took, 8s);
}

}  // namespace
}  // namespace shoal::sync
