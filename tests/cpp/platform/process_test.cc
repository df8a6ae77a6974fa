#include "platform/process.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <poll.h>

#include <array>
#include <memory>
#include <thread>

#include "base/error.h"
#include "platform/signals.h"

namespace shoal::platform {
namespace {

Launch shell(const std::string& script) {
  return {.arguments = {"/bin/sh", "-c", script},
          .environment = {{"PATH", "/usr/bin:/bin"}, {"WORD", "a b"}}};
}

std::string read_some(Pipe& pipe) {
  pollfd watched{.fd = pipe.fd(), .events = POLLIN};
  ::poll(&watched, 1, -1);
  return pipe.read();
}

std::string read_to_end(Pipe& pipe) {
  std::string text;
  while (pipe.fd() >= 0) text += read_some(pipe);
  return text;
}

Exit wait_for(const Process& process) {
  while (true) {
    if (const auto exit = process.exit()) return *exit;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

TEST(Process, HasItsOwnGroupEnvironmentAndStreams) {
  Process process(shell("cat; echo \"$WORD\"; echo oops >&2; exit 3"));
  EXPECT_EQ(read_to_end(process.out()), "a b\n");
  EXPECT_EQ(read_to_end(process.err()), "oops\n");
  EXPECT_EQ(describe(wait_for(process)), "exited with status 3");

  const Process sleeper(shell("exec sleep 1000"));
  EXPECT_EQ(::getpgid(sleeper.pid()), sleeper.pid());
  EXPECT_FALSE(sleeper.exit());
}

TEST(Process, HearsSignalsThatTheParentHasTakenOver) {
  const Signals signals;
  const Process process({.arguments = {find_program("sleep").value(), "1000"}});
  process.signal_group(SIGTERM);
  EXPECT_EQ(describe(wait_for(process)), "was killed by SIGTERM");
}

TEST(Process, LeavesNoGrandchildBehind) {
  std::array<int, 2> ends{};
  ASSERT_EQ(::pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK), 0);
  Pipe pipe{Descriptor(ends[0])};
  {
    const Descriptor writer(ends[1]);
    Launch launch = shell("sleep 1000 & echo started");
    launch.out = writer.get();
    EXPECT_TRUE(wait_for(Process(launch)).is_success());
  }
  EXPECT_EQ(read_to_end(pipe), "started\n");  // it ends only when the sleeper has gone
}

TEST(Process, DiesWithTheThreadThatStartedIt) {
  std::unique_ptr<Process> process;
  std::thread([&] { process = std::make_unique<Process>(shell("exec sleep 1000")); }).join();
  EXPECT_EQ(wait_for(*process).signal, SIGKILL);
}

TEST(Process, AMissingProgramIsAnError) {
  EXPECT_THROW(Process({.arguments = {"/no/such/program"}}), Error);
  EXPECT_FALSE(find_program("no-such-program"));
  EXPECT_FALSE(find_program("/"));
  EXPECT_TRUE(find_program("sh"));
}

TEST(Signals, OnlySomeAskToStop) {
  Signals signals;
  std::raise(SIGCHLD);
  EXPECT_FALSE(signals.take_stop_request());
  std::raise(SIGTERM);
  EXPECT_TRUE(signals.take_stop_request());
  EXPECT_FALSE(signals.take_stop_request());
}

}  // namespace
}  // namespace shoal::platform
