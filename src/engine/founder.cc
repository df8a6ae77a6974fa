#include "engine/founder.h"

#include <algorithm>
#include <array>

#include "engine/difference.h"

namespace shoal::engine {

namespace {

// Weights, two moments and the summed gradient.
constexpr double kStateBytesForEachValue = 16;
constexpr std::array<std::string_view, 4> kTraitsThatMayChange{"sync", "staleness", "compression",
                                                               "block_steps"};

// Mirrors send less and recover sooner, so they are chosen while they fit in half the memory.
// Where the state is in the workers, the servers hold one step's sums and mirrors always do.
bool chooses_parity(const Office& office, const std::map<std::uint32_t, std::uint8_t>& parameters) {
  const wire::ViewT& view = office.context.view;
  if (office.charter.replicated || view.redundancy == 0) return false;
  if (view.encoding != wire::Encoding::Auto) return view.encoding == wire::Encoding::Parity;
  double needed = 0;
  for (const auto& entry : parameters) {
    needed += kStateBytesForEachValue * (view.redundancy + 1) *
              static_cast<double>(office.layout.elements(entry.first));
  }
  std::map<std::string, std::uint64_t> hosts;
  for (const Peer& peer : office.peers) {
    if (!peer.remote) hosts[peer.info.host] = peer.info.host_memory;
  }
  double memory = 0;
  for (const auto& entry : hosts) memory += static_cast<double>(entry.second);
  return needed > memory / 2;
}

}  // namespace

bool Founder::found() {
  if (!begun_) {
    const bool resumes = !office_.context.view.resume.empty();
    if (!(resumes ? begin_from_snapshot() : begin_from_script())) return false;
  }
  return office_.pins == 0 && !keeper_.taking_in();
}

bool Founder::begin_from_script() {
  Peer* first = nullptr;
  for (Peer& peer : office_.peers) {
    if (!peer.is_worker() || peer.leaving()) continue;
    if (first == nullptr || peer.info.worker < first->info.worker) first = &peer;
  }
  if (first == nullptr || first->request.ask != wire::Ask::Start) return false;
  if (!first->request.first_ledger) {
    office_.give_chore(*first, reply_of(wire::Reply::Found));
    return false;
  }
  const wire::CharterT& charter = *first->request.charter;
  begin(charter, on_worker(first->info), *first->request.first_ledger,
        charter.replicated ? MemberId::Store : first->info.id);
  return true;
}

// A resumed job may keep in step in another way, but blocks have a state of their own.
void Founder::follow_script(const wire::CharterT& script, wire::CharterT& stored) {
  if ((script.sync == wire::Sync::Block) != (stored.sync == wire::Sync::Block)) {
    throw Error(
        "a run folder cannot change to or from sync=\"block\". Resume it in its own mode, or "
        "begin another with Job(resume=...) from a job.state_dict()");
  }
  stored.sync = script.sync;
  stored.staleness = script.staleness;
  stored.compression = script.compression;
  stored.block_steps = script.block_steps;
  for (wire::EntryT& trait : stored.traits) {
    const auto wanted = std::ranges::find(script.traits, trait.key, &wire::EntryT::key);
    if (wanted == script.traits.end() || wanted->value == trait.value ||
        std::ranges::count(kTraitsThatMayChange, trait.key) == 0) {
      continue;
    }
    office_.context.notify(
        false, fmt::format("{} was {}, and is now {}", trait.key, trait.value, wanted->value));
    trait.value = wanted->value;
  }
}

bool Founder::begin_from_snapshot() {
  const auto first = std::ranges::find_if(
      office_.peers, [](const Peer& peer) { return peer.request.ask == wire::Ask::Start; });
  if (first == office_.peers.end()) return false;
  const wire::JobRecordT& record = office_.context.host.read_record(office_.context.view.resume);
  wire::CharterT charter = *record.charter;
  follow_script(*first->request.charter, charter);
  wire::LedgerT ledger = *record.ledger;
  // Only steps with one bit would set these again.
  for (wire::ParameterMarkT& mark : ledger.parameters) mark.signal = 1;
  ledger.from_snapshot = true;
  ledger.leader = MemberId::Store;
  ledger.skipped_in_a_row = 0;
  ledger.shares.clear();
  ledger.least_link_speed = 0;
  if (ledger.ended && ledger.ended_by_exit) {
    ledger.ended = false;
    --ledger.loops_ended;
  }
  begin(charter, "in the run that it resumes", std::move(ledger), MemberId::Store);
  return true;
}

void Founder::begin(const wire::CharterT& charter, std::string_view place, wire::LedgerT ledger,
                    MemberId origin) {
  for (const Peer& peer : office_.peers) {
    if (peer.request.ask != wire::Ask::Start) continue;
    const auto difference =
        first_difference(*peer.request.charter, on_worker(peer.info), charter, place);
    if (difference) throw Error("{}", *difference);
  }
  if (ledger.parameters.size() != charter.parameters.size()) {
    throw Error("the job's first ledger does not fit its model");
  }
  std::map<std::uint32_t, std::uint8_t> parameters;
  for (std::uint32_t i = 0; i < ledger.parameters.size(); ++i) {
    const std::uint8_t slots = std::exchange(ledger.parameters[i].slots, 0);
    if (slots != 0) parameters[i] = slots;
  }
  office_.adopt_charter(charter);
  office_.ledger = std::move(ledger);
  office_.ledger.parity = chooses_parity(office_, parameters);
  keeper_.clear();
  keeper_.take_in(std::move(parameters), origin);
  begun_ = true;
}

bool Founder::hold(std::span<const std::uint32_t> parameters) {
  std::vector<std::uint32_t> missing;
  for (const std::uint32_t parameter : parameters) {
    if (office_.ledger.parameters.at(parameter).slots == 0) missing.push_back(parameter);
  }
  if (missing.empty()) return true;
  if (office_.pins > 0) return false;

  const bool averaged = office_.charter.ema_decay > 0 && !office_.charter.replicated;
  std::map<std::uint32_t, std::uint8_t> wanted;
  for (const std::uint32_t parameter : missing) {
    wanted[parameter] = bit_of(wire::Slot::Weights) | (averaged ? bit_of(wire::Slot::Average) : 0);
  }
  if (office_.charter.replicated) {
    keeper_.take_in(std::move(wanted), MemberId::Store);
    return false;
  }

  // A parameter that was never trained is the same on every worker, so any of them can offer it.
  Peer* willing = nullptr;
  for (Peer& peer : office_.peers) {
    if (!peer.waiting() || peer.request.ask == wire::Ask::Start) continue;
    if (std::ranges::includes(peer.request.offered, missing)) {
      keeper_.take_in(std::move(wanted), peer.info.id);
      return false;
    }
    willing = &peer;
  }
  if (willing != nullptr && !office_.chore_pending()) {
    wire::AnswerT chore = reply_of(wire::Reply::Seed);
    chore.parameters = std::move(missing);
    office_.give_chore(*willing, std::move(chore));
  }
  return false;
}

}  // namespace shoal::engine
