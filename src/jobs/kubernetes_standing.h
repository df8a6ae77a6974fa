// How a job stands, from what the API server says of its Jobs and pods.
#pragma once

#include <string>
#include <string_view>

#include "jobs/adapter.h"

namespace shoal::jobs {

struct Sighting {
  Standing standing;
  Words started_pods;          // those that can have a log, the oldest first
  bool has_live_pods = false;  // even an ended job may still have some
  std::string starved_job;     // the uid of a Job that should have pods and has none
};

// `listing` is the JSON of `kubectl get jobs,pods`. Throws shoal::Error if it is something else.
Sighting read_sighting(std::string_view listing);

}  // namespace shoal::jobs
