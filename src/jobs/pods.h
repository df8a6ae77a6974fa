// The pods of a job on Kubernetes, each as the `spec` of a pod template.
#pragma once

#include <filesystem>
#include <optional>

#include "jobs/adapter.h"
#include "jobs/yaml_writer.h"

namespace shoal::jobs {

inline constexpr int kStorePort = 7437;
inline constexpr const char* kOwnMount = "/shoal";

Json store_pod(const Request& request);
Json worker_pod(const Request& request);

// The job's run_dir, if that is on a lasting volume which the job file names.
std::optional<std::filesystem::path> run_dir_on_volume(const Job& job);

// A size as Kubernetes writes it.
std::string quantity(std::uint64_t mebibytes);

// Braces alone would make an object of some lists.
inline Json list_of(Json item) { return Json::array({std::move(item)}); }

}  // namespace shoal::jobs
