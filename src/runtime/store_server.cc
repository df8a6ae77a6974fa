#include "runtime/store_server.h"

#include <atomic>
#include <future>
#include <thread>

#include "runtime/alarm.h"
#include "runtime/file_transfer.h"
#include "store/roster.h"
#include "store/run_folder.h"
#include "store/snapshot.h"

namespace shoal::runtime {

class StoreServer::Impl : private store::HubHost, private net::Receiver {
 public:
  Impl(StoreOptions options, wire::RosterT roster)
      : options_(std::move(options)),
        alarm_(loop_, [this] { with_hub([](store::Hub& hub) { hub.on_time(); }); }),
        transport_(loop_, arena_, *this, options_.transport),
        local_address_(transport_.listen(options_.listen)),
        address_(advertised()),
        files_(options_.run_dir, options_.transport, {options_.listen.host, options_.file_ports}) {
    options_.hub.address = address_;
    options_.hub.files_port = net::parse_endpoint(files_.address(), 0).port;
    options_.hub.durable = static_cast<bool>(options_.write);
    hub_.emplace(options_.hub, static_cast<HubHost&>(*this), std::move(roster));
  }

  void start() {
    thread_ = std::thread([this] { loop_.run(); });
  }

  ~Impl() override {
    loop_.post([this] { loop_.stop(); });
    if (thread_.joinable()) thread_.join();
    if (disk_.valid()) disk_.wait();
  }

  [[nodiscard]] const std::string& address() const { return address_; }
  [[nodiscard]] const std::string& local_address() const { return local_address_; }
  [[nodiscard]] bool has_guests_after_end() const { return has_guests_after_end_; }

  [[nodiscard]] bool is_held_up() const { return is_held_up_; }

  void post(std::function<void(store::Hub&)> call) {
    loop_.post([this, call = std::move(call)] { with_hub(call); });
  }

 private:
  [[nodiscard]] std::string advertised() const {
    net::Endpoint endpoint = net::parse_endpoint(local_address_, 0);
    if (!options_.advertise.empty()) endpoint.host = options_.advertise;
    return net::to_text(endpoint);
  }

  template <class Call>
  void with_hub(const Call& call) {
    call(*hub_);
    is_held_up_ = hub_->is_held_up();
    has_guests_after_end_ = hub_->has_ended() && hub_->launchers() > 1;
  }

  [[nodiscard]] Time now() const override { return std::chrono::steady_clock::now(); }
  void wake_at(Time when) override { alarm_.wake_at(when); }
  void send(net::LinkId link, const store::Dispatch& dispatch) override {
    transport_.send(link, store::encode_dispatch(dispatch, builder_));
  }
  std::uint64_t draw_number() override { return store::draw_number(); }
  void write(wire::RosterT roster) override { options_.write(std::move(roster)); }
  void resign(store::Unfit why) override { options_.resign(why); }

  void find_snapshot() override {
    on_disk([this] {
      const std::filesystem::path& run = options_.run_dir;
      wire::KeptT kept;
      std::vector<std::string> warnings;
      const std::string error = failure_of([&] {
        const auto name =
            store::newest_snapshot(run, [&](auto& text) { warnings.push_back(text); });
        store::set_aside_damaged_snapshots(run, name);
        // Names come round again, and a part that is there is not sent again.
        store::prune_snapshots(run, SIZE_MAX, {});
        if (!name) return;
        kept.resume = store::boxed(store::describe_snapshot(run, *name));
        kept.newest = store::boxed(*kept.resume);
        kept.frozen = store::SnapshotReader(run, *name).record().ledger->frozen;
      });
      post([=](store::Hub& hub) { hub.on_found(kept, warnings, error); });
    });
  }

  void seal(wire::SnapshotBegunT snapshot, std::vector<wire::SavedT> files) override {
    on_disk([this, snapshot = std::move(snapshot), files = std::move(files)] {
      wire::StoredSnapshotT stored;
      const std::string error = failure_of([&] {
        store::write_manifest(options_.run_dir, snapshot.name, *snapshot.record, files);
        stored = store::describe_snapshot(options_.run_dir, snapshot.name);
      });
      if (error.empty()) {
        tidy([this] { store::prune_snapshots(options_.run_dir, options_.keep_snapshots, {}); });
      }
      post([=](store::Hub& hub) { hub.on_sealed(stored, error); });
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
    if (std::string error = failure_of(removal); !error.empty()) warn(std::move(error));
  }

  void on_frame(net::LinkId link, Bytes header, net::Payload /*payload*/) override {
    if (std::optional<store::Dispatch> dispatch = store::decode_dispatch(header)) {
      return with_hub([&](store::Hub& hub) { hub.on_dispatch(link, std::move(*dispatch)); });
    }
    warn("the store closed a link on which a malformed message came");
    transport_.close(link);
    on_closed(link, {});
  }

  void on_closed(net::LinkId link, const std::string& /*reason*/) override {
    with_hub([&](store::Hub& hub) { hub.on_closed(link, false); });
  }

  void on_unreachable(net::LinkId link, const std::string& /*reason*/) override {
    with_hub([&](store::Hub& hub) { hub.on_closed(link, true); });
  }

  void on_stranger(const std::string& reason) override {
    warn("the store turned away a connection: " + reason);
  }

  void warn(std::string text) {
    post([text = std::move(text)](store::Hub& hub) { hub.warn(text); });
  }

  StoreOptions options_;
  net::Loop loop_;
  net::Arena arena_;
  Alarm alarm_;
  net::Transport transport_;
  std::string local_address_;
  std::string address_;
  FileServer files_;
  flatbuffers::FlatBufferBuilder builder_;
  std::optional<store::Hub> hub_;
  std::atomic<bool> has_guests_after_end_ = false;
  std::atomic<bool> is_held_up_ = false;
  std::future<void> disk_;
  std::thread thread_;
};

StoreServer::StoreServer(StoreOptions options, wire::RosterT roster)
    : impl_(std::make_unique<Impl>(std::move(options), std::move(roster))) {}

StoreServer::~StoreServer() = default;

const std::string& StoreServer::address() const { return impl_->address(); }

const std::string& StoreServer::local_address() const { return impl_->local_address(); }

void StoreServer::start() { impl_->start(); }

void StoreServer::on_written() {
  impl_->post([](store::Hub& hub) { hub.on_written(); });
}

bool StoreServer::is_held_up() const { return impl_->is_held_up(); }

bool StoreServer::has_guests_after_end() const { return impl_->has_guests_after_end(); }

}  // namespace shoal::runtime
