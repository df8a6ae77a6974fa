#include "meeting/register.h"

#include <algorithm>
#include <charconv>

#include "store/run_folder.h"

namespace shoal::meeting {
namespace {

// etcd grants no less, with its usual timeouts.
constexpr std::int64_t kShortestLease = 2;

}  // namespace

Register::Register(etcd::EtcdOptions options, const std::string& name, Duration silence)
    : etcd_(std::move(options)),
      name_(name),
      roster_key_(fmt::format("/shoal/{}/roster", name)),
      store_key_(fmt::format("/shoal/{}/store", name)),
      lease_seconds_(std::max(kShortestLease, static_cast<std::int64_t>(to_seconds(silence) / 2))) {
}

Register::Entry Register::read() {
  const std::optional<etcd::Value> value = etcd_.get(roster_key_);
  return value ? Entry{store::decode_roster(value->bytes), value->revision} : Entry{};
}

std::optional<Register::Holder> Register::holder() {
  const std::optional<etcd::Value> value = etcd_.get(store_key_);
  if (!value) return std::nullopt;
  const std::string& text = value->bytes;
  Holder holder{.address = text.substr(text.find(' ') + 1)};
  std::from_chars(text.data(), text.data() + text.size(), holder.job, 16);
  return holder;
}

std::optional<std::int64_t> Register::write(const wire::RosterT& roster, std::int64_t revision) {
  return etcd_.swap({{roster_key_, revision}}, {{roster_key_, store::encode_roster(roster)}});
}

std::optional<std::int64_t> Register::take_over(const wire::RosterT& roster, std::int64_t revision,
                                                const std::string& address) {
  lease_ = etcd_.grant(lease_seconds_);
  return etcd_.swap({{roster_key_, revision}, {store_key_, 0}},
                    {{roster_key_, store::encode_roster(roster)},
                     {store_key_, fmt::format("{:016x} {}", roster.job, address), lease_}});
}

std::uint64_t Register::enrol(std::uint64_t folder_job, bool fresh, const Pause& pause) {
  for (;;) {
    const auto [roster, revision] = read();
    if (!fresh && store::is_finished(roster)) {
      throw InputError(
          "the job '{}' in etcd has finished: pass --fresh to discard it and start again", name_);
    }
    // Hosts that start together all say --fresh, and only the first means it.
    const bool stands = !fresh || !roster.roll || (store::is_running(roster) && stays_held(pause));
    if (revision != 0 && stands) return roster.job;
    wire::RosterT blank;
    blank.job = fresh || folder_job == 0 ? store::draw_number() : folder_job;
    if (write(blank, revision)) return blank.job;
  }
}

bool Register::stays_held(const Pause& pause) {
  const Time until = std::chrono::steady_clock::now() + time_to_take_over();
  while (std::chrono::steady_clock::now() < until) pause();
  return holder().has_value();
}

}  // namespace shoal::meeting
