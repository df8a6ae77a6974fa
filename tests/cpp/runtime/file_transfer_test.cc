#include "runtime/file_transfer.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>
#include <random>

#include "base/error.h"
#include "runtime/file_channel.h"
#include "store/files.h"
#include "store/scratch.h"

namespace shoal::runtime {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;
using Kind = FileNote::Kind;

const std::string kFrozen = "frozen-0123456789abcdef.safetensors";
const std::string kSegments = "snapshots/step-000000120-v3-s45/member-2.safetensors";

std::string put(const fs::path& path, std::size_t size) {
  std::mt19937 random(size);
  std::string text(size, '\0');
  for (char& letter : text) letter = static_cast<char>(random());
  fs::create_directories(path.parent_path());
  store::write_file(path, store::bytes_of(text), store::Durability::Cached);
  return text;
}

bool holds(const fs::path& path, const std::string& text) {
  return store::MappedFile(path).text() == text;
}

class FileTransferTest : public testing::Test {
 protected:
  void fetch(const std::string& name) { fetch_file(server->address(), options, here, name); }
  void send(const std::string& name) { send_file(server->address(), options, here, name); }

  // A sender that has been told to begin, and does as the test says.
  std::shared_ptr<FileChannel> begin_sending(const std::string& name, std::uint64_t size) {
    auto channel = exchange.connect(server->address());
    channel->send({Kind::kStore, 0, name});
    EXPECT_EQ(channel->receive({}).kind, Kind::kReady);
    channel->send({Kind::kSize, size});
    return channel;
  }

  test::Scratch own_folder;
  test::Scratch servers_folder;
  fs::path here = own_folder.path();
  fs::path there = servers_folder.path();
  net::TransportOptions options{.token = "the job's token"};
  std::optional<FileServer> server{std::in_place, there, options};
  FileExchange exchange{options};
};

TEST_F(FileTransferTest, FilesOfAnySizeGoBothWaysAndArePrivate) {
  for (const std::size_t size : {0, 1, 512 << 10, (4 << 20) + 1, (13 << 20) - 7}) {
    const std::string frozen = put(there / kFrozen, size);
    const std::string segments = put(here / kSegments, size + 1);
    fetch(kFrozen);
    send(kSegments);
    EXPECT_TRUE(holds(here / kFrozen, frozen)) << size;
    EXPECT_TRUE(holds(there / kSegments, segments)) << size;
    EXPECT_EQ(fs::status(there / kSegments).permissions(), fs::perms{0600});
    EXPECT_EQ(fs::status((there / kSegments).parent_path()).permissions(), fs::perms{0700});
    fs::remove(here / kFrozen);
    fs::remove(there / kSegments);
  }
}

TEST_F(FileTransferTest, AFileThatTheReceiverHasStaysAsItIs) {
  const std::string ours = put(here / kFrozen, 10);
  const std::string theirs = put(there / kFrozen, 20);
  fetch(kFrozen);
  send(kFrozen);
  EXPECT_TRUE(holds(here / kFrozen, ours));
  EXPECT_TRUE(holds(there / kFrozen, theirs));
}

TEST_F(FileTransferTest, BothEndsRefuseOtherNames) {
  put(there / "token", 10);
  for (const std::string& name : std::vector<std::string>{
           "", "token", (there / "token").string(), "snapshots/../record.fb", "snapshots/a/token",
           "snapshots//record.fb", "snapshots/a/member-/../x.safetensors", "snapshots/a",
           "frozen-12.safetensors", kFrozen + "/../token", kFrozen + '\0'}) {
    EXPECT_THROW(fetch(name), Error) << name;
    for (const Kind kind : {Kind::kFetch, Kind::kStore}) {
      const auto channel = exchange.connect(server->address());
      channel->send({kind, 0, name});
      EXPECT_THAT([&] { channel->receive({}); }, ThrowsMessage<Error>(HasSubstr("not the name")));
    }
  }
}

TEST_F(FileTransferTest, AFailureReachesTheCallerWithItsCause) {
  EXPECT_THAT([&] { fetch(kSegments); }, ThrowsMessage<Error>(HasSubstr("No such file")));
  EXPECT_THAT([&] { send(kSegments); }, ThrowsMessage<Error>(HasSubstr("No such file")));
  EXPECT_THAT(store::names_in(here), IsEmpty());

  put(there / "token", 10);
  fs::create_symlink(there / "token", there / kFrozen);
  EXPECT_THAT([&] { fetch(kFrozen); }, ThrowsMessage<Error>(HasSubstr("symbolic links")));

  options.token = "another token";
  EXPECT_THAT([&] { fetch(kFrozen); }, ThrowsMessage<Error>(HasSubstr("different token")));
}

TEST_F(FileTransferTest, ADiskWithoutRoomIsAnErrorAndLeavesNothing) {
  put(here / kFrozen, 12 << 20);
  const test::FullDisk full(1 << 20);
  EXPECT_THAT([&] { send(kFrozen); }, ThrowsMessage<Error>(HasSubstr("other host, cannot write")));
  EXPECT_THAT(store::names_in(there), IsEmpty());
}

TEST_F(FileTransferTest, ADamagedPartIsRefused) {
  const auto channel = begin_sending(kFrozen, 4);
  channel->send({Kind::kPart, 1234, "", {store::bytes_of("part")}});
  EXPECT_THAT([&] { channel->receive({}); }, ThrowsMessage<Error>(HasSubstr("damaged")));
  EXPECT_THAT(store::names_in(there), IsEmpty());
}

TEST_F(FileTransferTest, AStalledTransferHoldsUpNeitherOthersNorTheServersEnd) {
  const auto stalled = begin_sending(kFrozen, 100);
  std::vector<std::future<void>> others;
  for (int i = 0; i < 40; ++i) {
    const std::string name = fmt::format("snapshots/s/member-{}.safetensors", i);
    put(there / name, 100'000);
    others.push_back(std::async(std::launch::async, [this, name] { fetch(name); }));
  }
  for (auto& other : others) other.get();
  EXPECT_EQ(store::names_in(here / "snapshots/s").size(), 40U);

  server.reset();
  EXPECT_THROW(stalled->receive({}), Error);
  EXPECT_THAT(store::names_in(there), testing::ElementsAre("snapshots"));
}

TEST_F(FileTransferTest, ACallerCanBeStopped) {
  std::stop_source stop;
  const FileExchange mute(options, {}, [&](const auto& /*channel*/) { stop.request_stop(); });
  EXPECT_THAT([&] { fetch_file(mute.address(), options, here, kFrozen, stop.get_token()); },
              ThrowsMessage<Error>(HasSubstr("stopped")));
}

}  // namespace
}  // namespace shoal::runtime
