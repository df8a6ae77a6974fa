#include "jobs/kubernetes_standing.h"

#include <gmock/gmock.h>

#include "base/error.h"
#include "jobs/field.h"

namespace shoal::jobs {
namespace {

std::string listed(const char* kind, const char* role, const std::string& rest,
                   const std::string& metadata = "") {
  return fmt::format(R"({{"kind": "{0}", "metadata": {{{3} "name": "{1}", "uid": "uid-{1}",
                         "labels": {{"app.kubernetes.io/component": "{1}"}}}}, {2}}})",
                     kind, role, rest, metadata);
}

std::string listed_job(const char* role, const char* condition = "None", const char* reason = "") {
  return listed("Job", role,
                fmt::format(R"("spec": {{"parallelism": 2}}, "status": {{"conditions":
                               [{{"type": "{0}", "status": "True", "reason": "{1}", "message": "{1}"}}]}})",
                            condition, reason));
}

std::string listed_pod(const char* role, const char* phase, bool deleted = false) {
  return listed("Pod", role, fmt::format(R"("status": {{"phase": "{}"}})", phase),
                deleted ? R"("deletionTimestamp": "now",)" : "");
}

Sighting sighting_from(const Words& items) {
  return read_sighting(fmt::format(R"({{"items": [{}]}})", joined(items, ",")));
}

std::string said_of(const Words& items) {
  const Standing standing = sighting_from(items).standing;
  return fmt::format("{}: {}", name_of(standing.state), standing.detail);
}

TEST(KubernetesStanding, RunsWhileAWorkerDoes) {
  Words items{listed_job("store"), listed_job("workers"), listed_pod("store", "Running")};
  EXPECT_EQ(said_of(items), "waiting: 0 of 2 worker pods");
  EXPECT_EQ(sighting_from(items).starved_job, "uid-workers");
  items.push_back(listed_pod("workers", "Running"));
  items.push_back(listed_pod("workers", "Failed"));
  items.push_back(listed_pod("workers", "Pending"));
  EXPECT_EQ(said_of(items), "running: 1 of 2 worker pods; a pod is starting");
  EXPECT_THAT(sighting_from(items).started_pods, testing::SizeIs(3));
}

TEST(KubernetesStanding, TheStoreHasTheSay) {
  EXPECT_EQ(said_of({listed_job("workers", "Failed"), listed_job("store", "Complete")}),
            "finished: ");
  EXPECT_EQ(said_of({listed_job("store"), listed_job("workers", "Failed", "Backoff"),
                     listed_pod("store", "Running")}),
            "failed: Backoff; `shoal cancel` ends the pods that are left");
}

TEST(KubernetesStanding, IsLiveUntilItHasSaved) {
  const std::string late = listed_job("store", "FailureTarget", "DeadlineExceeded");
  EXPECT_EQ(said_of({late, listed_pod("store", "Running", true)}), "stopping: time limit");
  EXPECT_EQ(said_of({late}), "stopped: time limit");
  EXPECT_EQ(said_of({listed_pod("store", "Running", true)}), "stopping: its objects are gone");
}

TEST(KubernetesStanding, RefusesAnotherAnswer) {
  for (const char* text : {"", "{}", R"({"items": [1]})"}) {
    EXPECT_THROW(read_sighting(text), Error) << text;
  }
}

}  // namespace
}  // namespace shoal::jobs
