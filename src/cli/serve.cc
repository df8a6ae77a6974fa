// shoal serve: a member that holds state and trains nothing.
#include <cstdio>

#include "base/error.h"
#include "cli/capacity.h"
#include "cli/cluster.h"
#include "cli/commands.h"
#include "meeting/meeting.h"
#include "runtime/node.h"

namespace shoal::cli {
namespace {

meeting::Plan plan_of(const ServeOptions& options) {
  ClusterOptions cluster = options.cluster;
  if (!options.live_dir.empty()) {
    store::read_contact(options.live_dir);
    cluster.join = std::filesystem::absolute(options.live_dir);
  }
  if (cluster.join.empty() && cluster.store.empty())
    throw InputError("name a live job's run folder, or give --join or --store");
  meeting::Plan plan = plan_of(cluster);
  plan.run_dir = options.run_dir.empty() ? guest_folder(plan, "serve-" + plan.transport.job)
                                         : std::filesystem::path(options.run_dir);
  plan.may_stand = false;
  return plan;
}

wire::VerdictT serve(meeting::Meeting& meeting, runtime::NodeOptions options,
                     platform::Signals& signals) {
  runtime::Node node(std::move(options));
  for (;;) {
    const auto event = node.wait(std::chrono::milliseconds(100));
    if (const auto* exit = std::get_if<engine::Exit>(&event)) return exit->verdict;
    meeting.take();
    if (signals.take_stop_request() != 0) node.post([](engine::Member& member) { member.leave(); });
  }
}

}  // namespace

int execute(const ServeOptions& options) {
  const double capacity = parse_capacities(options.capacity, 1).front();
  platform::Signals signals;
  meeting::Meeting meeting(plan_of(options), pause_heeding(signals));
  wire::VerdictT verdict;
  // After a loss, it follows the job back to its snapshot.
  for (auto welcome = meeting.enter(print_notice); welcome;
       welcome = meeting.enter_again(0, print_notice)) {
    runtime::NodeOptions node = runtime::node_options(meeting.variables());
    node.transport.shared_memory = options.transport == "auto";
    node.capacity = capacity;
    verdict = serve(meeting, std::move(node), signals);
    if (verdict.outcome != wire::Outcome::Lost) break;
    meeting.take();
    verdict = {};
  }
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
