// shoal serve: a member that holds state and trains nothing.
#include "runtime/serve.h"

#include <cstdio>

#include "base/error.h"
#include "cli/capacity.h"
#include "cli/commands.h"
#include "platform/process.h"
#include "store/run_folder.h"

namespace shoal::cli {
namespace {

store::Contact contact_from_flags(const ServeOptions& options) {
  if (options.cluster.join.empty() || options.run_dir.empty()) {
    throw InputError("name a live job's run folder, or give both --join and --run-dir");
  }
  store::read_run_info(options.run_dir);
  const std::string token = options.cluster.token_file.empty()
                                ? platform::current_environment()["SHOAL_TOKEN"]
                                : store::read_line_file(options.cluster.token_file);
  if (token.empty()) throw InputError("--join needs the job's secret: SHOAL_TOKEN or --token-file");
  return {.address = options.cluster.join, .token = token};
}

}  // namespace

int execute(const ServeOptions& options) {
  const bool by_folder = !options.live_dir.empty();
  const store::Contact contact =
      by_folder ? store::read_contact(options.live_dir) : contact_from_flags(options);
  const wire::VerdictT verdict = runtime::serve(
      {.store_address = contact.address,
       .token = contact.token,
       .run_dir = std::filesystem::absolute(by_folder ? options.live_dir : options.run_dir),
       .shared_memory = options.transport == "auto",
       .capacity = parse_capacities(options.capacity, 1).front()});
  switch (verdict.outcome) {
    case wire::Outcome::Finished:
      std::fputs("shoal: the job has finished\n", stderr);
      return kExitDone;
    case wire::Outcome::Stopped:
      std::fprintf(stderr, "shoal: stopped serving%s%s\n", verdict.reason.empty() ? "" : ": ",
                   verdict.reason.c_str());
      return kExitStopped;
    default:
      throw Error("{}", verdict.reason);
  }
}

}  // namespace shoal::cli
