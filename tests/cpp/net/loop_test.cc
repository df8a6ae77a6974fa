#include "net/loop.h"

#include <csignal>
#include <memory>
#include <numeric>
#include <thread>

#include "net/fixture.h"

namespace shoal::net {
namespace {

using std::chrono::milliseconds;
using testing::ElementsAre;

TEST(Loop, RunsTasksFromAnotherThreadInOrder) {
  Loop loop;
  std::vector<int> order;
  std::thread thread([&] { loop.run(); });
  for (int i = 0; i < 1000; ++i) loop.post([&order, i] { order.push_back(i); });
  loop.post([&] { loop.stop(); });
  thread.join();
  std::vector<int> expected(1000);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(order, expected);
}

TEST(Loop, AStopBeforeTheRunCountsOnce) {
  Loop loop;
  bool ran = false;
  loop.post([&] {
    ran = true;
    loop.stop();
  });
  loop.stop();
  loop.run();
  EXPECT_FALSE(ran);
  loop.run();
  EXPECT_TRUE(ran);
}

TEST(Loop, ATaskThatPostsItselfStarvesNeitherSocketsNorTimers) {
  Loop loop;
  Peer peer(loop);
  std::function<void()> again = [&] { loop.post(again); };
  again();
  peer.transport->send(peer.transport->connect(peer.transport->listen()), text_bytes("through"));
  EXPECT_TRUE(run_until(loop, [&] { return !peer.frames.empty(); }));
}

TEST(Loop, ReportsEverySignal) {
  Loop loop;
  std::vector<int> heard;
  loop.on_signals({SIGUSR1, SIGUSR2}, [&](int signal) { heard.push_back(signal); });
  for (const int signal : {SIGUSR1, SIGUSR2, SIGUSR1}) {
    const std::size_t before = heard.size();
    ASSERT_EQ(std::raise(signal), 0);
    ASSERT_TRUE(run_until(loop, [&] { return heard.size() > before; }));
  }
  EXPECT_THAT(heard, ElementsAre(SIGUSR1, SIGUSR2, SIGUSR1));
}

TEST(Timer, OnlyTheLatestTimeCounts) {
  Loop loop;
  std::vector<std::string> fired;
  Timer moved(loop, [&] { fired.emplace_back("moved"); });
  Timer cancelled(loop, [&] { fired.emplace_back("cancelled"); });
  Timer last(loop, [&] { fired.emplace_back("last"); });
  const Time start = after({});
  moved.set(start + std::chrono::hours(1));
  moved.set(start);
  moved.set(start + milliseconds(1));
  cancelled.set(start);
  cancelled.set(kNever);
  last.set(start + milliseconds(5));
  ASSERT_TRUE(run_until(loop, [&] { return fired.size() >= 2; }));
  EXPECT_THAT(fired, ElementsAre("moved", "last"));
}

TEST(Timer, CanBeSetToTheSameTimeFromItsOwnCall) {
  Loop loop;
  int calls = 0;
  Timer timer(loop, [&] {
    if (++calls < 3) timer.set(Time{});
  });
  timer.set(Time{});
  EXPECT_TRUE(run_until(loop, [&] { return calls == 3; }));
}

TEST(Timer, IsSilentOnceDestroyedEvenIfAlreadyDue) {
  Loop loop;
  int calls = 0;
  std::vector<std::unique_ptr<Timer>> timers(2);
  for (auto& timer : timers) {
    timer = std::make_unique<Timer>(loop, [&] {
      timers.clear();
      ++calls;
    });
    timer->set(Time{});
  }
  Timer end(loop, [&] { loop.stop(); });
  end.set(after(milliseconds(5)));
  loop.run();
  EXPECT_EQ(calls, 1);
}

}  // namespace
}  // namespace shoal::net
