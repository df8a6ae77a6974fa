#include "watch/diagnosis.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/units.h"

namespace shoal::watch {
namespace {

// A smaller part of the time is not worth a change.
constexpr double kWorthNaming = 0.15;
// A worker that is left out still gets a share now and then, as a trial.
constexpr double kIdleBelow = 0.1;
constexpr double kLeastStall = 30;  // seconds
constexpr double kStepsUntilStall = 10;
constexpr double kLongestStart = 600;
constexpr double kLongestSpan = 1e9;  // that a Duration holds

struct Survey {
  Spent spent;
  unsigned workers = 0;
  unsigned idle = 0;
  double idle_seconds = 0;
  std::int32_t busiest = 0;
  std::set<std::string> hosts;
};

std::string percent(double part) { return fmt::format("{:.0f}%", 100 * part); }

Survey survey_of(const store::JobStatus& status, const Timeline& timeline, bool lately) {
  std::set<std::int32_t> members;
  for (const store::MemberStatus& member : status.members) members.insert(member.worker);
  const auto spent_in = [&](const Lane& lane) { return lately ? lane.lately : lane.total; };
  const auto busy_part = [](const Spent& spent) {
    return spent.busy() / std::max(spent.present, spent.busy());
  };
  std::map<std::int32_t, Spent> counted;
  Survey survey;
  for (const auto& [worker, lane] : timeline.lanes) {
    const Spent spent = spent_in(lane);
    if (spent.present <= 0 || (lately && !members.contains(worker))) continue;
    survey.hosts.insert(lane.host);
    counted[worker] = spent;
  }
  double most = 0;
  for (const auto& [worker, spent] : counted) {
    survey.spent.add(spent);
    ++survey.workers;
    if (busy_part(spent) <= most) continue;
    most = busy_part(spent);
    survey.busiest = worker;
  }
  for (const auto& [worker, spent] : counted) {
    if (busy_part(spent) >= kIdleBelow * most) continue;
    ++survey.idle;
    survey.idle_seconds += spent.present;
  }
  return survey;
}

Parts parts_of(const Spent& spent) {
  const double whole = std::max(spent.present, spent.busy());
  if (whole <= 0) return {};
  return {spent.compute / whole, spent.data / whole, spent.transfer / whole,
          1 - spent.busy() / whole};
}

// Of a live job. Nothing if its steps come as they should.
std::optional<Diagnosis> blame_standstill(const History& history) {
  if (!history.in_loop) return std::nullopt;
  const double since = history.clock - history.moved_at;
  const std::string time = format_duration(from_seconds(std::clamp(since, 0.0, kLongestSpan)));
  if (history.last_steps.empty()) {
    return Diagnosis{
        since > kLongestStart ? "stalled" : "starting",
        fmt::format("No step has been committed since the workers were started, {} ago.", time),
        "If this lasts, look at their logs, and run `shoal doctor` on the run folder."};
  }
  double longest = 0;
  for (const Step& step : history.last_steps) longest = std::max(longest, step.end - step.begin);
  if (since <= std::max(kLeastStall, kStepsUntilStall * longest)) return std::nullopt;
  return Diagnosis{
      "stalled", fmt::format("No step has been committed for {}.", time),
      "Unless the script is between epochs or in job.once, look at the workers' logs."};
}

Diagnosis blame_transfer(const store::JobStatus& status, const Survey& survey, double part) {
  if (survey.hosts.size() < 2) {
    return {"transfer",
            fmt::format("Summing gradients and copying weights takes {} of the workers' time.",
                        percent(part)),
            "Raise global_batch, so that there is more compute for each exchange."};
  }
  std::string finding =
      fmt::format("Gradients and weights are on their way {} of the workers' time", percent(part));
  const store::MemberStatus* slowest = nullptr;
  for (const store::MemberStatus& member : status.members) {
    if (member.link_bytes_per_s <= 0 || member.sits_out) continue;
    if (slowest == nullptr || member.link_bytes_per_s < slowest->link_bytes_per_s)
      slowest = &member;
  }
  if (slowest != nullptr) {
    finding += fmt::format("; the slowest link is {}'s, at {:.0f} Mbit/s", slowest->host,
                           slowest->link_bytes_per_s * 8e-6);
  }
  return {"transfer", finding + '.',
          status.sync == "block"
              ? "Raise block_steps or global_batch, or try --compression bf16."
              : "Raise global_batch, or try --compression bf16. Between distant sites, try --sync "
                "block."};
}

Diagnosis blame_waiting(const store::JobStatus& status, const Survey& survey, double part) {
  const std::string advice =
      status.sync == "exact"
          ? "Raise global_batch, so that the shares can follow the speeds more closely, or try "
            "--sync community."
          : fmt::format("Raise global_batch{}, or take out the slowest workers.",
                        status.staleness.bound ? " or staleness" : "");
  if (2 * survey.idle_seconds > part * survey.spent.present) {
    return {"idle",
            fmt::format("{} of the {} workers {} almost no samples, since a share would slow the "
                        "step.",
                        survey.idle, survey.workers, survey.idle == 1 ? "gets" : "get"),
            advice};
  }
  return {
      "waiting",
      fmt::format(
          "The workers wait, or are away from their loop, {} of their time; worker {} waits least.",
          percent(part), survey.busiest),
      advice + " If they evaluate in job.every, that counts here too: do it less often."};
}

Diagnosis blame(const store::JobStatus& status, const History& history, const Survey& survey,
                const Parts& parts) {
  const bool is_live = status.state == store::JobState::Live;
  if (const auto standstill = is_live ? blame_standstill(history) : std::nullopt)
    return *standstill;
  if (survey.workers == 0) {
    return {"none", "No step has been timed.",
            status.step > 0 ? "The run folder has no history of them."
                            : "Look at the workers' logs in the run folder."};
  }
  const Pace& pace = is_live ? history.timeline.lately : history.timeline.total;
  const double paused = pace.seconds > 0 ? std::min(pace.paused / pace.seconds, parts.waiting) : 0;
  const double waiting = parts.waiting - paused;
  const auto undone = static_cast<double>(history.steps_undone);
  // A live job's last minute does not depend on them.
  const double repeated =
      is_live ? 0 : undone / std::max(1.0, undone + static_cast<double>(history.step));
  const double worst = std::max({parts.data, parts.transfer, paused, waiting, repeated});
  if (worst < kWorthNaming) {
    return {"compute",
            fmt::format("The workers compute {} of their time, so their devices set the pace.",
                        percent(parts.compute)),
            "Add workers, or make the model's step cheaper, as with mixed precision."};
  }
  if (worst == parts.data) {
    return {"data",
            fmt::format("The workers wait for their loaders {} of their time.", percent(worst)),
            "Give the DataLoader more num_workers, or prepare the samples beforehand."};
  }
  if (worst == parts.transfer) return blame_transfer(status, survey, worst);
  if (worst == waiting) return blame_waiting(status, survey, worst);
  if (worst == paused) {
    return {"pauses",
            fmt::format("No worker trains {} of the time: between epochs, in job.once, or while a "
                        "share is late or lost.",
                        percent(worst)),
            "Evaluate and save in job.every, which lets the others train on. If the steps take "
            "only milliseconds, raise global_batch."};
  }
  return {
      "rollbacks",
      fmt::format("{} of the steps were taken in vain, since the job lost its state and went back.",
                  percent(worst)),
      "Raise --redundancy, or lower --snapshot-every."};
}

}  // namespace

Diagnosis diagnose(const store::JobStatus& status, const History& history) {
  const Survey survey = survey_of(status, history.timeline, status.state == store::JobState::Live);
  const Parts parts = parts_of(survey.spent);
  Diagnosis diagnosis = blame(status, history, survey, parts);
  diagnosis.parts = parts;
  return diagnosis;
}

}  // namespace shoal::watch
