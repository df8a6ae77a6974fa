#include "base/units.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "base/error.h"

namespace shoal {
namespace {

using namespace std::chrono_literals;

TEST(Units, ParsesEachUnit) {
  EXPECT_EQ(parse_duration("250ms"), 250ms);
  EXPECT_EQ(parse_duration("600s"), 10min);
  EXPECT_EQ(parse_duration("10m"), 10min);
  EXPECT_EQ(parse_duration("1.5h"), 90min);
  EXPECT_EQ(parse_duration("2d"), 48h);
  EXPECT_EQ(parse_duration("0.3s"), 300ms);
}

TEST(Units, AddsEverSmallerUnits) {
  EXPECT_EQ(parse_duration("1h30m"), 90min);
  EXPECT_EQ(parse_duration("1d3m07s"), 24h + 187s);
  for (const char* text : {"30m1h", "1m1m", "1h30"}) {
    EXPECT_THROW(parse_duration(text), InputError) << text;
  }
}

TEST(Units, ParsesSizes) {
  for (const char* text : {"8GiB", "8Gi", "8G", "8 gib", "8192MiB", "8589934592B"}) {
    EXPECT_EQ(parse_bytes(text), std::uint64_t{8} << 30) << text;
  }
  EXPECT_EQ(parse_bytes("1.5TB"), 1'500'000'000'000U);
  for (const char* text : {"", "8", "GiB", "-1GiB", "1,5GiB", "8GiBs", "8iB", "9999PiB"}) {
    EXPECT_THROW(parse_bytes(text), InputError) << text;
  }
}

TEST(Units, RefusesWhatIsNotADuration) {
  for (const char* text :
       {"", "10", "m", "-1s", "1e3s", "1.2.3s", "10 m", "10mm", "nans", ".s", "99999999999d"}) {
    EXPECT_THROW(parse_duration(text), InputError) << text;
  }
}

TEST(Units, AnyTextIsADurationOrAnInputError) {
  EXPECT_TRUE(rc::check([] {
    const auto text = *rc::gen::container<std::string>(rc::gen::elementOf(std::string("019.smh-")));
    try {
      RC_ASSERT(parse_duration(text).count() >= 0);
    } catch (const InputError& error) {
      RC_ASSERT(std::string(error.what()).find(text) != std::string::npos);
    }
  }));
}

TEST(Units, WholeMillisecondsAreExact) {
  EXPECT_TRUE(rc::check([](std::uint32_t count) {
    RC_ASSERT(parse_duration(std::to_string(count) + "ms") == std::chrono::milliseconds(count));
  }));
}

TEST(Units, FormatsForReading) {
  EXPECT_EQ(format_duration(250ms), "250ms");
  EXPECT_EQ(format_duration(4240ms), "4.2s");
  EXPECT_EQ(format_duration(59990ms), "1m00s");
  EXPECT_EQ(format_duration(187s), "3m07s");
  EXPECT_EQ(format_duration(90min), "1h30m");
  EXPECT_EQ(format_bytes(512), "512 B");
  EXPECT_EQ(format_bytes(3 << 19), "1.5 MiB");
  EXPECT_EQ(format_bytes((1 << 20) - 1), "1.0 MiB");
}

}  // namespace
}  // namespace shoal
