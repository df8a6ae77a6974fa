// Jobs on Kubernetes, through kubectl.
#include <map>
#include <memory>
#include <thread>

#include "base/error.h"
#include "jobs/adapter.h"
#include "jobs/kubernetes_standing.h"
#include "jobs/manifests.h"
#include "jobs/secrets.h"
#include "jobs/tool.h"

namespace shoal::jobs {
namespace {

using namespace std::chrono_literals;

constexpr const char* kTokenStandIn = "made at submission";
constexpr const char* kReplacedKinds = "jobs,services,secrets";

Words kubectl(const Record& record, const Words& arguments) {
  Words command{"kubectl"};
  if (!record.place.empty()) command.push_back("--context=" + record.place);
  if (!record.name_space.empty()) command.push_back("--namespace=" + record.name_space);
  command.insert(command.end(), arguments.begin(), arguments.end());
  return command;
}

std::string own_selector(const Record& record) {
  return fmt::format("{},{}={}", selector_of(record.name), kSubmissionLabel, record.id);
}

Sighting look_at(const Record& record, const std::string& selector) {
  return read_sighting(call_tool(
      kubectl(record, {"get", "jobs,pods", "--output=json", "--selector=" + selector}), {}, 30s));
}

void remove_objects(const Record& record, const std::string& selector) {
  call_tool(kubectl(record, {"delete", kReplacedKinds, "--wait=false", "--selector=" + selector}));
  // Their pods follow, and an old store must have left the run folder before a new one starts.
  if (!wait_until([&] { return !look_at(record, selector).has_live_pods; }, patience_for(record))) {
    throw Error("the last pods of {} are still ending", record.name);
  }
}

// So that later commands find the job after the user has switched to another cluster.
void pin_cluster(Record& record) {
  const auto setting = [&](const std::string& path, const Words& more) {
    Words arguments{"config", "view", fmt::format("--output=jsonpath={{{}}}", path)};
    arguments.insert(arguments.end(), more.begin(), more.end());
    return call_tool(kubectl(record, arguments));
  };
  if (record.place.empty()) record.place = setting(".current-context", {});
  if (record.place.empty() || !record.name_space.empty()) return;  // in a pod there is no context
  record.name_space = setting(".contexts[0].context.namespace", {"--minify"});
  if (record.name_space.empty()) record.name_space = "default";
}

// One pod's log, with its name before each line.
class PodLog {
 public:
  PodLog(const Record& record, const std::string& pod, bool follow)
      : prefix_(fmt::format("[{}] ", pod)),
        process_(
            launch_of_tool(kubectl(record, {"logs", pod, fmt::format("--follow={}", follow)}))) {}

  [[nodiscard]] bool has_ended() const { return ended_; }

  std::string read() {
    if (ended_) return {};
    ended_ = process_.exit().has_value();
    rest_ += process_.out().read();
    if (ended_ && !rest_.empty() && !rest_.ends_with('\n')) rest_ += '\n';
    if (ended_) rest_ += process_.err().read();
    std::string lines;
    std::size_t begin = 0;
    for (std::size_t end = 0; (end = rest_.find('\n', begin)) != std::string::npos;
         begin = end + 1) {
      lines.append(prefix_).append(rest_, begin, end + 1 - begin);
    }
    rest_.erase(0, begin);
    return lines;
  }

 private:
  std::string prefix_;
  platform::Process process_;
  std::string rest_;
  bool ended_ = false;
};

bool pass_on(PodLog& log, const Sink& sink) {
  for (std::string lines; !(lines = log.read()).empty();) {
    if (!sink(lines)) return false;
  }
  return true;
}

void print_pods(const Record& record, const Words& pods, const Sink& sink) {
  for (const std::string& pod : pods) {
    for (PodLog log(record, pod, false); !log.has_ended(); std::this_thread::sleep_for(10ms)) {
      if (!pass_on(log, sink)) return;
    }
  }
}

// `kubectl logs --follow` would miss the pods that replace others.
void follow_pods(const Record& record, const Sink& sink) {
  std::map<std::string, std::unique_ptr<PodLog>> logs;  // null once it has ended
  for (bool live = true, reading = true; live || reading;) {
    const Sighting sighting = look_at(record, own_selector(record));
    // Pods that outlast their job get one more turn, and no longer.
    if (!std::exchange(live, sighting.standing.is_live()) && !live) return;
    for (const std::string& pod : sighting.started_pods) {
      if (!logs.contains(pod)) logs[pod] = std::make_unique<PodLog>(record, pod, live);
    }
    for (int turn = 0; turn < (live ? 20 : 100) && (live || reading || turn == 0); ++turn) {
      reading = false;
      for (auto& [pod, log] : logs) {
        if (log && !pass_on(*log, sink)) return;
        if (log && log->has_ended()) log.reset();
        reading = reading || log;
      }
      std::this_thread::sleep_for(100ms);
    }
  }
}

class Kubernetes final : public Adapter {
 public:
  [[nodiscard]] Submission plan(const Request& request) const override {
    const Manifests manifests = manifests_of(request, kTokenStandIn);
    Record record = begin_record(request, "k8s");
    record.place = request.job.kubernetes.context;
    record.name_space = request.job.kubernetes.name_space;
    record.handle = object_name(record.name);
    return {record, manifests.claim + manifests.rest, manifests.warnings};
  }

  [[nodiscard]] Record send(const Request& request, const Submission& submission) const override {
    Record record = submission.record;
    pin_cluster(record);
    if (look_at(record, selector_of(record.name)).standing.is_live()) {
      throw InputError("this namespace already has a live job named {}", record.handle);
    }
    remove_objects(record, selector_of(record.name));

    const std::string token = new_token();
    const Manifests manifests = manifests_of(request, token);
    const bool needs_claim =
        !manifests.claim.empty() &&
        call_tool(kubectl(record, {"get", "persistentvolumeclaims", "--output=name",
                                   "--selector=" + selector_of(record.name)}))
            .empty();
    // On its own, so that no pod is made if the name is taken by a claim that is not Shoal's.
    if (needs_claim) call_tool(kubectl(record, {"create", "--filename=-"}), manifests.claim);
    try {
      // `apply` would copy the token into an annotation.
      call_tool(kubectl(record, {"create", "--filename=-"}), manifests.rest);
    } catch (const Error& error) {
      remove_objects(record, own_selector(record));
      // A cluster's admission rules may quote what they refuse.
      std::string said = error.what();
      for (std::size_t at = 0; (at = said.find(token)) != std::string::npos;) {
        said.replace(at, token.size(), "(the token)");
      }
      throw Error("{}", said);
    }
    return record;
  }

  [[nodiscard]] Standing standing(const Record& record) const override {
    Sighting sighting = look_at(record, own_selector(record));
    if (!sighting.starved_job.empty()) {
      // A quota, a missing priority class or a security rule shows only as an event.
      const std::string events = call_tool(kubectl(
          record,
          {"get", "events", R"(--output=jsonpath={range .items[*]}{"\n"}{.message}{end})",
           "--field-selector=reason=FailedCreate,involvedObject.uid=" + sighting.starved_job}));
      if (!events.empty()) sighting.standing.detail += "; " + events.substr(events.rfind('\n') + 1);
    }
    return sighting.standing;
  }

  void show_logs(const Record& record, bool follow, const Sink& sink) const override {
    const Sighting sighting = look_at(record, own_selector(record));
    if (follow && sighting.standing.is_live()) return follow_pods(record, sink);
    if (sighting.started_pods.empty()) {
      throw Error("{} is {}, and has no pod with a log", record.name,
                  name_of(sighting.standing.state));
    }
    print_pods(record, sighting.started_pods, sink);
  }

  // A suspended Job gives its pods their grace, and replaces none.
  void cancel(const Record& record) const override {
    // The store goes first, and saves while the workers still serve it.
    for (const char* role : {"store", "workers"}) {
      const std::string selector = fmt::format("{},{}={}", own_selector(record), kRoleLabel, role);
      const auto is_quiet = [&] {
        const Sighting sighting = look_at(record, selector);
        return !sighting.standing.is_live() && !sighting.has_live_pods;
      };
      if (is_quiet()) continue;
      call_tool(kubectl(record, {"patch", "job", fmt::format("{}-{}", record.handle, role),
                                 "--type=merge", R"(--patch={"spec":{"suspend":true}})"}));
      wait_until(is_quiet, patience_for(record));
    }
  }
};

}  // namespace

const Adapter& kubernetes_adapter() {
  static const Kubernetes adapter;
  return adapter;
}

}  // namespace shoal::jobs
