#include "store/status_tracker.h"

#include <algorithm>

namespace shoal::store {
namespace {

// How much of the past each step keeps, so that shares show about the last ten steps.
constexpr double kMemory = 0.8;
constexpr Duration kRateWindow = std::chrono::seconds(5);
constexpr Duration kMarkEvery = std::chrono::milliseconds(250);
// A script that makes up a name in each step must not make the status grow without bound.
constexpr std::size_t kMostMetrics = 64;

}  // namespace

StatusTracker::StatusTracker(unsigned redundancy, std::function<Time()> now)
    : now_(std::move(now)) {
  status_.redundancy = redundancy;
}

void StatusTracker::begin(const std::string& snapshot, std::uint64_t snapshot_step,
                          std::uint64_t step, std::uint64_t epoch) {
  status_ = {.step = step,
             .epoch = epoch,
             .samples = std::move(status_.samples),
             .redundancy = status_.redundancy,
             .snapshot = snapshot,
             .snapshot_step = snapshot_step};
  recent_.clear();
  marks_.clear();
}

void StatusTracker::end(JobState state, const std::string& reason) {
  status_.state = state;
  status_.reason = reason;
  status_.members.clear();
  status_.spare_losses = 0;
}

void StatusTracker::on_joined(const wire::MemberInfoT& member) {
  status_.members.push_back({.member = number_of(member.id),
                             .worker = member.worker,
                             .pid = member.pid,
                             .host = member.host,
                             .gpu = member.gpu});
  if (member.worker >= 0) status_.samples.try_emplace(member.worker, 0);
}

void StatusTracker::on_left(const wire::MemberInfoT& member, bool warned,
                            const std::string& /*reason*/) {
  const std::uint32_t id = number_of(member.id);
  const bool held = std::ranges::any_of(status_.members, [&](const MemberStatus& known) {
    return known.member == id && known.held_bytes > 0;
  });
  std::erase_if(status_.members, [&](const MemberStatus& known) { return known.member == id; });
  recent_.erase(id);
  // Until the coordinator reports again, claim no more protection than is certain.
  if ((!warned || held) && status_.spare_losses > 0) --status_.spare_losses;
}

void StatusTracker::on_step(const wire::RecordedT& recorded) {
  status_.step = recorded.step;
  status_.epoch = recorded.shares_epoch;
  status_.epoch_steps = recorded.epoch_steps;
  for (const wire::AppliedShareT& share : recorded.shares) {
    samples_ += share.end - share.begin;
    if (share.worker >= 0) status_.samples[share.worker] += share.end - share.begin;
  }
  update_shares(recorded.shares);
  update_rate();
  update_metrics(recorded.metrics);
}

void StatusTracker::on_leader(const wire::MemberInfoT& leader, bool /*loop_ended*/) {
  for (MemberStatus& member : status_.members)
    member.leader = member.member == number_of(leader.id);
}

void StatusTracker::on_logged(MemberId /*from*/, const wire::LoggedT& logged) {
  update_metrics(logged.metrics);
}

void StatusTracker::on_health(const wire::HealthT& health) {
  status_.domain = health.domain;
  status_.spare_losses = health.spare_losses;
  for (MemberStatus& member : status_.members) {
    member.held_bytes = 0;
    for (const wire::HoldingT& holding : health.holdings) {
      if (number_of(holding.member) != member.member) continue;
      member.held_bytes = holding.bytes;
      member.link_bytes_per_s = holding.link_speed;
      member.sits_out = holding.sits_out;
    }
  }
}

void StatusTracker::on_snapshot(const std::string& name, std::uint64_t step,
                                const std::string& error) {
  if (!error.empty()) return;
  status_.snapshot = name;
  status_.snapshot_step = step;
}

void StatusTracker::update_shares(const std::vector<wire::AppliedShareT>& shares) {
  double total = 0;
  for (MemberStatus& member : status_.members) {
    Recent& recent = recent_[member.member];
    recent = {recent.samples * kMemory, recent.seconds * kMemory};
    for (const wire::AppliedShareT& share : shares) {
      if (number_of(share.member) != member.member) continue;
      recent.samples += static_cast<double>(share.end - share.begin);
      recent.seconds += share.seconds;
      // Only here, so that a worker that is left out keeps its last known speed.
      if (recent.seconds > 0) member.samples_per_s = recent.samples / recent.seconds;
    }
    total += recent.samples;
  }
  for (MemberStatus& member : status_.members) {
    member.share = total > 0 ? recent_[member.member].samples / total : 0;
  }
}

void StatusTracker::update_rate() {
  const Time now = now_();
  while (marks_.size() > 1 && now - marks_[1].time >= kRateWindow) marks_.pop_front();
  if (!marks_.empty() && now > marks_.front().time) {
    status_.samples_per_s = static_cast<double>(samples_ - marks_.front().samples) /
                            to_seconds(now - marks_.front().time);
  }
  if (marks_.empty() || now - marks_.back().time >= kMarkEvery) marks_.push_back({now, samples_});
}

void StatusTracker::update_metrics(const std::vector<wire::MetricT>& metrics) {
  auto& known = status_.metrics;
  for (const wire::MetricT& metric : metrics) {
    const auto found = std::find_if(known.begin(), known.end(),
                                    [&](const auto& entry) { return entry.first == metric.name; });
    if (found != known.end()) {
      found->second = metric.value;
    } else if (known.size() < kMostMetrics) {
      known.emplace_back(metric.name, metric.value);
    }
  }
}

}  // namespace shoal::store
