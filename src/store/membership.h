// The embedded store, as a state machine. It alone says who is a member: every change makes a new
// view with a higher number, and whoever is not in the newest view is fenced off. It also paces
// snapshots, and passes the coordinator's verdict on once the last of them is durable.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/wire.h"
#include "net/transport.h"
#include "store/observer.h"

namespace shoal::store {

struct MembershipOptions {
  std::string resume;
  unsigned redundancy = 0;
  wire::Encoding encoding = wire::Encoding::Auto;
  unsigned expected_workers = 1;
  Duration gather_time{};
  Duration silence{};
  bool snapshots = false;
  Duration snapshot_every{};
  std::vector<double> capacities;  // by worker index; workers past the end keep their own
};

// What lies outside the state machine.
class MembershipHost {
 public:
  virtual ~MembershipHost() = default;
  [[nodiscard]] virtual Time now() const = 0;
  virtual void send(net::LinkId link, const Message& message) = 0;
  virtual void wake_at(Time when) = 0;
  // Makes durable files a snapshot, in the background, and then calls Membership::on_sealed().
  virtual void seal(wire::SnapshotBegunT snapshot, std::vector<wire::SavedT> files) = 0;
  virtual void discard(const std::string& snapshot) = 0;
};

class Membership {
 public:
  Membership(MembershipOptions options, MembershipHost& host, Observer& observer);

  void on_message(net::LinkId link, Message message);
  void on_closed(net::LinkId link);
  void on_sealed(const std::string& error);
  void on_time();

  void expect_workers(unsigned count);
  void halt();

 private:
  struct Seat {
    net::LinkId link;
    wire::MemberInfoT info;
    Time heard;
  };
  struct Snapshot {
    wire::SnapshotBegunT begun;
    bool sealing = false;
  };

  void on_join(net::LinkId link, wire::MemberInfoT info);
  void on_coordinator_message(Message& message);
  void on_recorded(const wire::RecordedT& recorded);
  void remove(MemberId id, bool warned, const std::string& reason);
  void evict_silent();
  void evict_accused();
  void end_gathering_if_due();
  void publish_view();
  void advance();
  void advance_snapshot();
  void end_snapshot(const std::string& error);
  template <class Body>
  void send(net::LinkId link, Body body);

  MembershipOptions options_;
  MembershipHost& host_;
  Observer& observer_;

  std::map<MemberId, Seat> seats_;
  std::map<net::LinkId, MemberId> ids_;
  std::uint32_t last_id_ = 0;
  std::uint64_t view_number_ = 0;
  wire::ViewT view_;
  bool view_changed_ = false;
  std::vector<net::LinkId> fenced_;
  unsigned workers_joined_ = 0;
  Time gather_until_ = kNever;
  Time last_tick_{};

  std::vector<std::pair<MemberId, MemberId>> accusations_;  // accuser, accused
  Time judge_at_ = kNever;
  unsigned spare_losses_ = 0;

  std::optional<std::uint64_t> recorded_step_;
  std::pair<MemberId, bool> leader_{};

  Time next_snapshot_ = kNever;
  bool snapshot_granted_ = false;
  bool snapshot_failed_ = false;
  std::optional<Snapshot> snapshot_;
  std::map<std::string, std::map<MemberId, wire::SavedT>> files_;

  std::optional<wire::VerdictT> verdict_;
  bool over_ = false;
};

}  // namespace shoal::store
