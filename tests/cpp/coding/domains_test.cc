#include "coding/domains.h"

#include <gmock/gmock.h>

namespace shoal::coding {
namespace {

using testing::ElementsAre;

// Two slices of one GPU, a second GPU, a member without one, and a GPU of the same name elsewhere.
std::vector<Candidate> mixed() { return {{"a", "0"}, {"a", "0"}, {"a", "1"}, {"a"}, {"b", "0"}}; }

TEST(Domains, GroupWhatFailsTogether) {
  EXPECT_THAT(number_domains(mixed(), Domain::Host), ElementsAre(0, 0, 0, 0, 1));
  EXPECT_THAT(number_domains(mixed(), Domain::Gpu), ElementsAre(0, 0, 1, 2, 3));
  EXPECT_THAT(number_domains(mixed(), Domain::Process), ElementsAre(0, 1, 2, 3, 4));
}

TEST(Domains, AreTheWidestThatAreEnough) {
  EXPECT_STREQ(name_of(failure_domain(mixed(), 1)), "host");
  EXPECT_STREQ(name_of(failure_domain(mixed(), 3)), "gpu");
  EXPECT_STREQ(name_of(failure_domain(mixed(), 4)), "process");
  EXPECT_STREQ(name_of(failure_domain(mixed(), 9)), "process");
}

TEST(Domains, AreNotGpusWhereThereAreNone) {
  EXPECT_EQ(failure_domain(std::vector<Candidate>(3, {"a"}), 1), Domain::Process);
}

TEST(Domains, CountOnlyThoseWhoStay) {
  std::vector<Candidate> candidates = mixed();
  candidates.back().leaving = true;
  EXPECT_EQ(failure_domain(candidates, 1), Domain::Gpu);
  for (Candidate& candidate : candidates) candidate.leaving = true;
  EXPECT_EQ(failure_domain(candidates, 1), Domain::Host);
}

TEST(SpareLosses, AreThoseOfTheWeakestChunk) {
  const std::vector<Holders> placement{{0, 1, 2}, {}, {2, 3, 4}};
  EXPECT_EQ(spare_losses(placement, mixed(), Domain::Process), 2);
  EXPECT_EQ(spare_losses(placement, mixed(), Domain::Gpu), 1);
  EXPECT_EQ(spare_losses(placement, mixed(), Domain::Host), 0);
  EXPECT_EQ(spare_losses({}, mixed(), Domain::Host), 0);
}

}  // namespace
}  // namespace shoal::coding
