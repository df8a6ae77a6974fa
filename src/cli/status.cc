// shoal status: what a job is doing, or how it ended.
#include <cstdio>

#include "cli/commands.h"
#include "cli/wording.h"

namespace shoal::cli {

int execute(const StatusOptions& options) {
  const store::JobStatus status = store::load_status(options.run_dir);
  std::fputs((options.json ? to_json_text(status) : status_page(status)).c_str(), stdout);
  return kExitDone;
}

}  // namespace shoal::cli
