#include "runtime/store_server.h"

#include <future>
#include <thread>

#include "runtime/alarm.h"
#include "store/membership.h"
#include "store/snapshot.h"

namespace shoal::runtime {

class StoreServer::Impl : private store::MembershipHost, private net::Receiver {
 public:
  Impl(StoreOptions options, store::Observer& observer)
      : options_(std::move(options)),
        observer_(observer),
        alarm_(loop_, [this] { membership_.on_time(); }),
        transport_(loop_, arena_, *this, {options_.token, false}),
        membership_({options_.resume, options_.redundancy, options_.encoding,
                     options_.expected_workers, options_.gather_time, options_.silence,
                     options_.snapshots, options_.snapshot_every, options_.capacities},
                    *this, observer),
        address_(transport_.listen()),
        thread_([this] { loop_.run(); }) {}

  ~Impl() override {
    loop_.post([this] { loop_.stop(); });
    thread_.join();
    if (disk_.valid()) disk_.wait();
  }

  [[nodiscard]] const std::string& address() const { return address_; }

  void post(std::function<void(store::Membership&)> call) {
    loop_.post([this, call = std::move(call)] { call(membership_); });
  }

 private:
  [[nodiscard]] Time now() const override { return std::chrono::steady_clock::now(); }
  void wake_at(Time when) override { alarm_.wake_at(when); }
  void send(net::LinkId link, const Message& message) override {
    transport_.send(link, encode(message, builder_));
  }

  void seal(wire::SnapshotBegunT snapshot, std::vector<wire::SavedT> files) override {
    on_disk([this, snapshot = std::move(snapshot), files = std::move(files)] {
      std::string error;
      try {
        store::write_manifest(options_.run_dir, snapshot.name, *snapshot.record, files);
      } catch (const std::exception& failure) {
        error = failure.what();
      }
      if (error.empty())
        tidy([this] { store::prune_snapshots(options_.run_dir, options_.keep_snapshots, {}); });
      post([error](store::Membership& membership) { membership.on_sealed(error); });
    });
  }

  void discard(const std::string& snapshot) override {
    on_disk(
        [this, snapshot] { tidy([&] { store::remove_snapshot(options_.run_dir, snapshot); }); });
  }

  // Disk work runs in order, and off the loop, which every step waits for.
  void on_disk(std::function<void()> work) {
    disk_ = std::async(std::launch::async,
                       [before = std::move(disk_), work = std::move(work)]() mutable {
                         if (before.valid()) before.get();
                         work();
                       });
  }

  void tidy(const std::function<void()>& removal) {
    try {
      removal();
    } catch (const std::exception& failure) {
      loop_.post([this, text = std::string(failure.what())] { warn(text); });
    }
  }

  void on_frame(net::LinkId link, Bytes header, net::Payload /*payload*/) override {
    if (std::optional<Message> message = decode(header)) {
      membership_.on_message(link, std::move(*message));
      return;
    }
    warn("the store closed a link on which a malformed message came");
    transport_.close(link);
    membership_.on_closed(link);
  }

  void on_closed(net::LinkId link, const std::string& /*reason*/) override {
    membership_.on_closed(link);
  }

  void on_stranger(const std::string& reason) override {
    warn("the store turned away a connection: " + reason);
  }

  void warn(std::string text) { observer_.on_notice({{}, true, std::move(text)}); }

  StoreOptions options_;
  store::Observer& observer_;
  net::Loop loop_;
  net::Arena arena_;
  Alarm alarm_;
  net::Transport transport_;
  store::Membership membership_;
  flatbuffers::FlatBufferBuilder builder_;
  std::string address_;
  std::future<void> disk_;
  std::thread thread_;
};

StoreServer::StoreServer(StoreOptions options, store::Observer& observer)
    : impl_(std::make_unique<Impl>(std::move(options), observer)) {}

StoreServer::~StoreServer() = default;

const std::string& StoreServer::address() const { return impl_->address(); }

void StoreServer::expect_workers(unsigned count) {
  impl_->post([count](store::Membership& membership) { membership.expect_workers(count); });
}

void StoreServer::halt() {
  impl_->post([](store::Membership& membership) { membership.halt(); });
}

}  // namespace shoal::runtime
