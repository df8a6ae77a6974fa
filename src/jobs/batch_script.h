// A job as a script for sbatch. docs/slurm.md says how it behaves.
#pragma once

#include "jobs/adapter.h"

namespace shoal::jobs {

Submission plan_batch_script(const Request& request);

}  // namespace shoal::jobs
