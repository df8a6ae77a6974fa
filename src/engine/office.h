// What the parts of the coordinator have in common: the members as it knows them, and the ledger
// that it is writing. All of it is rebuilt from the members' reports in each view.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

#include "engine/context.h"
#include "engine/request.h"
#include "sync/shares.h"

namespace shoal::engine {

struct Peer {
  wire::MemberInfoT info;
  std::uint32_t host = 0;  // its number in the topology
  std::optional<wire::ReportT> report;
  // Its `ask` is Nothing once it has been answered.
  wire::RequestT request;
  std::optional<wire::EnterT> entered;

  std::optional<std::uint64_t> loaded_step;
  std::uint64_t replica_bytes = 0;
  bool drifted = false;  // its replica differs from the others'
  sync::Cost cost;
  double time_spread = 0;

  // From the surveyor: its host's link, and the factor on its capacity that follows from that.
  double link_speed = 0;
  double part = 1;
  bool sits_out = false;
  // How long the model takes between it and the slowest holder. 0 on one host.
  Duration crossing_time{};
  // It is to hold nothing, and the keeper moves off what it has. Always so away from home.
  bool remote = false;
  std::uint32_t community = 0;  // see sync/communities.h

  // It may have chunks, even if the placement does not list it, or is about to get some.
  bool may_hold = true;
  // The serial and the turn of the last ledger that it was sent, and the turn of the last share
  // that its host was given in the lead.
  std::uint64_t heard_serial = 0;
  std::uint64_t heard_turn = 0;
  std::optional<std::uint64_t> share_turn;

  // Until then it is counted on to ask for work, or to seal what it has.
  Time expected_until{};
  // When its script was last heard from, or answered.
  Time active_at{};
  std::uint64_t asked_as = 0;  // orders the requests of all peers
  // Until then the step waits for it to finish a chore.
  Time chore_until{};
  bool running_once = false;
  bool exiting = false;    // its script has ended
  bool signalled = false;  // it was told to go
  bool released = false;

  [[nodiscard]] bool is_worker() const { return info.worker >= 0; }
  // Where there is no lead, each worker is a community.
  [[nodiscard]] std::uint32_t community_of_laps() const {
    return community != 0 ? community : info.worker + 1;
  }
  [[nodiscard]] wire::Stop stop(ShareId share = ShareId::None, double weight = 0) const {
    return {info.id, host, remote || sits_out, share, weight};
  }
  [[nodiscard]] bool leaving() const { return exiting || signalled; }
  [[nodiscard]] bool waiting() const { return request.ask != wire::Ask::Nothing && !released; }
};

// How late a worker may be, beyond what its speed explains, before others get its work.
inline constexpr Duration kSlack = std::chrono::milliseconds(500);

// A share is late after this many times its predicted length, and the slack.
inline constexpr double kPatience = 2;
// While a worker's speed is unknown, its script may be compiling or warming up.
inline constexpr Duration kColdPatience = std::chrono::seconds(60);

// A script that has not called the job for this long is taken to be hung, even if it said that it
// would be away.
inline constexpr Duration kLongestAbsence = std::chrono::hours(2);

inline bool is_leaderless(wire::Sync mode) {
  return mode == wire::Sync::Stale || mode == wire::Sync::Async;
}

// A host that sits out in these modes still trains, so its link has no room for chunks.
inline bool runs_laps(wire::Sync mode) {
  return mode == wire::Sync::Community || is_leaderless(mode);
}

struct Office {
  explicit Office(Context& member);

  Context& context;
  std::vector<Peer> peers;  // in the view's order
  wire::CharterT charter;
  Layout layout;
  wire::LedgerT ledger;
  bool founded = false;  // the ledger is the job's, and not a draft
  bool dirty = false;    // it has changes that the members have not seen

  // Orders that members have yet to answer with Done. Each of them reads or settles the state of
  // the current step, so the next step is not prepared, and no chunk moves, before this is 0.
  unsigned pins = 0;
  std::uint64_t placement_serial = 0;
  // How long a step's transfers should take. 0 on one host.
  double transfer_seconds = 0;
  float sum_seconds = 0;       // of the last step, as Recorded has it
  bool links_changed = false;  // in a way that the store has not been told of
  // The last step's shares are with its witnesses, so ledgers need not carry them.
  bool shares_witnessed = false;

  [[nodiscard]] Time now() const { return context.host.now(); }
  [[nodiscard]] Peer* find(MemberId id);
  [[nodiscard]] std::size_t index_of(const Peer& peer) const { return &peer - peers.data(); }
  // Unique across views.
  std::uint64_t next_id() { return context.view_number << 40 | ++ids_; }

  // Of the weights that the servers hold.
  [[nodiscard]] double model_bytes() const;
  [[nodiscard]] Duration longest_crossing() const;

  // Keeps piece_rules() up to date.
  void set_request(Peer& peer, wire::RequestT request);
  [[nodiscard]] sync::PieceRules piece_rules() const {
    return {largest_piece_, charter.piece_multiple, charter.deterministic};
  }

  void adopt_charter(wire::CharterT adopted);
  void publish();

  // The peer has a share in the lead.
  void involve(const Peer& peer, std::uint64_t turn);
  // The hosts that take no part in the open step, in rising order. One that holds nothing and has
  // no share in it is not waited for, and gets a ledger only when it needs one, so its link slows
  // nobody else.
  [[nodiscard]] std::vector<std::uint32_t> absent_hosts() const;

  template <class Body>
  void broadcast(Body body) const {
    const Message message = make_message(context.me(), context.view_number, std::move(body));
    for (const Peer& peer : peers) context.transmit(peer.info.id, message);
  }

  void answer(Peer& peer, wire::AnswerT answer);
  // An answer after which the script asks again. Gives the script a long but bounded time for it.
  void give_chore(Peer& peer, wire::AnswerT chore);
  // Whether a chore is still within its time. If so, the coordinator is woken when that ends.
  bool chore_pending();

  [[nodiscard]] bool stopped() const { return steps_done(ledger) >= ledger.stop_at; }

 private:
  static constexpr std::uint64_t kAnyPiece = kNoLimit >> 8;

  void brief(Peer& peer);
  [[nodiscard]] wire::LedgerT ledger_to_send() const;

  std::uint64_t ids_ = 0;
  std::uint64_t largest_piece_ = kAnyPiece;
};

inline wire::AnswerT reply_of(wire::Reply reply) {
  wire::AnswerT answer;
  answer.reply = reply;
  return answer;
}

}  // namespace shoal::engine
