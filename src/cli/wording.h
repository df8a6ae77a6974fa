// A job's status and its end, in words.
#pragma once

#include <string>

#include "store/job_status.h"

namespace shoal::cli {

struct Conclusion;

// "1 worker", "2 workers".
std::string counted(std::uint64_t count, const char* noun);

std::string progress_line(const store::JobStatus& status);

// Each worker's samples and share. Empty if nothing was trained.
std::string share_table(const store::JobStatus& status);

// All that `shoal status` prints.
std::string status_page(const store::JobStatus& status);

struct Closing {
  int exit_status;
  store::JobState state;
  std::string text;
};

// `fresh` is whether the command had --fresh, with which it would not resume.
Closing closing_of(const Conclusion& conclusion, const store::JobStatus& status,
                   const std::string& run_dir, bool fresh);

}  // namespace shoal::cli
