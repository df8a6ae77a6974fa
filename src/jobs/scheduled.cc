// Jobs in the queue of `shoal scheduler` on this machine. The scheduler runs the submission's
// script as its user: whole, or for an elastic job once as `store` and once as `join` on each
// device.
#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "jobs/environment_file.h"
#include "jobs/host_script.h"
#include "jobs/on_disk.h"
#include "jobs/secrets.h"
#include "jobs/shell.h"
#include "jobs/ticket.h"
#include "platform/process.h"

namespace shoal::jobs {
namespace fs = std::filesystem;
namespace {

using namespace std::chrono_literals;

constexpr Duration kTimeToRestart = 10s;

constexpr std::string_view kScheduledScript = R"bash(#!/usr/bin/env bash
{folders}umask {umask:03o}
if [[ $SHOAL_PLACE ]]; then echo "shoal: starting on $SHOAL_PLACE" >&2; fi
{body})bash";

// The store has no device, so that any device can be taken back while the job goes on.
constexpr std::string_view kElasticBody = R"bash(if [[ $1 == store ]]; then
{store}else
{join}fi
)bash";

// The job may have ended meanwhile. If it has not, the scheduler starts this again.
constexpr std::string_view kWaitForAddress = R"bash(SECONDS=0
until [[ -e $shoal_run_dir/address ]]; do
  if ((SECONDS > 20)); then trap - EXIT; exit 0; fi
  sleep 0.2
done
)bash";

bool imports_shoal(const fs::path& script) {
  if (!fs::is_regular_file(script)) return false;
  std::ifstream lines(script);
  for (std::string line; std::getline(lines, line);) {
    std::ranges::replace(line, ',', ' ');
    std::istringstream words(line.substr(0, line.find('#')));
    std::string verb;
    words >> verb;
    for (std::string word; (verb == "import" || verb == "from") && words >> word;) {
      if (word == "shoal" || word.starts_with("shoal.")) return true;
      if (verb == "from") break;
    }
  }
  return false;
}

// A plain command that was taken for Shoal's would be moved without having said that it can resume.
// So it takes a sign to be Shoal's.
Launcher launcher_of(const Request& request) {
  const Job& job = request.job;
  if (job.launcher != Launcher::Unsaid) return job.launcher;
  if (!job.run.empty()) return Launcher::Shoal;
  fs::path script;
  failure_of([&] { script = script_of(request); });
  return script.extension() == ".py" && imports_shoal(script) ? Launcher::Shoal : Launcher::None;
}

Request settled(Request request) {
  Job& job = request.job;
  job.launcher = launcher_of(request);
  job.store.clear();
  if (job.launcher == Launcher::None) {
    job.resumable = job.resumable && job.says_resumable;
    job.workers.most = job.workers.least;
  }
  return request;
}

Ticket ticket_of(const Request& request, const Record& record) {
  const Job& job = request.job;
  const bool is_slice = job.device.kind == Device::Kind::Slice;
  return {.name = job.name,
          .submission = record.id,
          .folder = record.folder,
          .workload = workload_of(request),
          .least = job.workers.least,
          .most = job.workers.most,
          .model = is_slice ? "" : job.device.model,
          .profile = is_slice ? job.device.model : "",
          .gpu_memory_mib = whole_mebibytes(job.gpu_memory.value_or(0)),
          .priority = job.priority,
          .time_limit_s = to_seconds(job.time_limit.value_or(Duration::zero())),
          .grace_s = to_seconds(job.grace),
          .resumable = job.resumable,
          .is_shoals = job.launcher == Launcher::Shoal};
}

Words scheduled_warnings(const Job& said, const Job& job) {
  Words warnings;
  if (said.uses_etcd()) warnings.push_back("store: on one server the job has its own");
  if (job.memory) warnings.push_back("memory: nothing reserves or limits it here");
  if (said.workers.most != job.workers.most) {
    warnings.push_back(fmt::format(
        "workers: only a Shoal job can grow, so this one gets {}. If it is one, add `launcher: "
        "shoal`",
        job.workers.most));
  }
  return warnings;
}

std::string body_of(const Request& request) {
  const Job& job = request.job;
  const fs::path workdir = workdir_of(request);
  const std::string environment = exported_environment(request);
  const std::string mark = "\"$shoal_folder/staged\"";
  if (job.workers.least == job.workers.most) {
    const Role role{.workers = job.workers.most,
                    .owns_folder = true,
                    .environment = environment,
                    .staged_mark = mark};
    return job.launcher == Launcher::None ? plain_script(request, workdir, role)
                                          : host_script(request, workdir, role);
  }
  const Role store{.owns_folder = true,
                   .environment = environment,
                   .flags = shared_flags(request) + " --listen 127.0.0.1:0"};
  Role join{.workers = 1,
            .environment = environment,
            .staged_mark = mark,
            .last_wait = std::string(kWaitForAddress),
            .flags = shared_flags(request) + " --join \"$shoal_run_dir\""};
  if (!job.stage.empty()) {
    join.environment += "exec 9>\"$shoal_folder/staging\"\nflock 9\n";
    join.last_wait += "flock --unlock 9\n";
  }
  return fmt::format(kElasticBody, fmt::arg("store", host_script(request, workdir, store)),
                     fmt::arg("join", host_script(request, workdir, join)));
}

std::string environment_block() {
  std::string block = fmt::format("{}{}{}", kEnvironmentMark, kEnvironmentVersion, '\0');
  for (const auto& [name, value] : platform::current_environment()) {
    block += fmt::format("{}={}{}", name, value, '\0');
  }
  return block;
}

class Scheduled final : public Adapter {
 public:
  explicit Scheduled(Duration patience) : patience_(patience) {}

  [[nodiscard]] Submission plan(const Request& said) const override {
    if (said.job.device.kind == Device::Kind::Cpu) {
      throw InputError("devices: the scheduler shares GPUs. For none, use --to local");
    }
    if (said.job.env.contains("CUDA_VISIBLE_DEVICES")) {
      throw InputError("env: CUDA_VISIBLE_DEVICES is for the scheduler to set. Use `devices`");
    }
    const Request request = settled(said);
    Submission submission = begin_on_disk(request, "scheduler");
    Record& record = submission.record;
    record.place = scheduler_socket();
    for (const std::string& warning : scheduled_warnings(said.job, request.job)) {
      submission.warnings.push_back(warning);
    }
    const mode_t mask = ::umask(0);
    ::umask(mask);
    submission.text = fmt::format(kScheduledScript, fmt::arg("umask", mask),
                                  fmt::arg("folders", folder_variables(record.run_dir, record.id)),
                                  fmt::arg("body", body_of(request)));
    if (request.job.launcher == Launcher::None) record.run_dir.clear();
    return submission;
  }

  [[nodiscard]] Record send(const Request& said, const Submission& submission) const override {
    const Request request = settled(said);
    Record record = submission.record;
    const fs::path folder = write_submission(request, submission).parent_path();
    write_private_file(folder / "environment", environment_block());
    try {
      const nlohmann::json answer =
          ask_scheduler(record.place, {{"verb", "submit"}, {"ticket", ticket_of(request, record)}},
                        kTimeToRestart);
      record.handle = answer.at("job").at("id");
    } catch (const Unanswered& error) {
      Records().save(record);
      throw Error("{}\nIt may have taken the job: `shoal queue` will tell", error.what());
    } catch (const Error&) {
      fs::remove_all(folder);
      throw;
    }
    return record;
  }

  [[nodiscard]] Standing standing(const Record& record) const override {
    return ask("find", record);
  }

  void show_logs(const Record& record, bool follow, const Sink& sink) const override {
    show_output(Scheduled(5min), record, follow, sink, /*is_cheap_to_ask=*/true);
  }

  void cancel(const Record& record) const override {
    const Scheduled patient(kTimeToRestart);
    std::ignore = patient.ask("cancel", record);
    if (!wait_until([&] { return !patient.standing(record).is_live(); }, patience_for(record))) {
      throw Error("{} has not ended", record.name);
    }
  }

 private:
  [[nodiscard]] Standing ask(const char* verb, const Record& record) const {
    const nlohmann::json job =
        ask_scheduler(record.place, {{"verb", verb}, {"job", record.id}}, patience_).at("job");
    if (job.is_null()) return {Standing::State::Stopped, "the scheduler does not know it"};
    const TicketStatus status = job;
    return {status.state, status.detail};
  }

  Duration patience_;
};

}  // namespace

const Adapter& scheduler_adapter() {
  static const Scheduled adapter(Duration::zero());
  return adapter;
}

}  // namespace shoal::jobs
