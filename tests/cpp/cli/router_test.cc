#include "cli/router.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

namespace shoal::cli {
namespace {

using namespace std::chrono_literals;

const std::string kShow(kShowMarker);
const std::string kHide(kHideMarker);

std::string traceback_of(const std::string& exception) {
  return "Traceback (most recent call last):\n  File \"a.py\", line 1\n" + exception + '\n';
}

struct Screen : OutputSink {
  void log(unsigned worker, const std::string& text) override { logs.at(worker) += text; }
  void show(unsigned /*worker*/, Stream stream, const std::string& text) override {
    (stream == Stream::Out ? out : err) += text;
  }
  void say(const std::string& /*text*/) override {}

  void print(unsigned worker, const std::string& text, Stream stream = Stream::Out) {
    router.on_output(worker, stream, text, now);
  }
  void wait(Duration span) { router.on_time(now += span); }

  Router router{{0, 3}, *this};
  Time now;
  std::array<std::string, 3> logs;
  std::string out;
  std::string err;
};

class RouterTest : public ::testing::Test, protected Screen {};

TEST_F(RouterTest, ShowsTheLeaderAndLogsEveryone) {
  print(0, "zero\n");
  print(0, "careful\n", Stream::Err);
  print(1, "one\n");
  print(0, "50%");
  wait(1s);
  print(0, " the end");
  router.on_exit(0, now);
  EXPECT_EQ(out, "zero\n50% the end");
  EXPECT_EQ(err, "careful\n");
  EXPECT_EQ(logs[1], "one\n");
}

TEST_F(RouterTest, ANewLeadersRecentLinesAreShownUnlessTheOldOnePrintedThem) {
  print(1, "long ago\n");
  wait(1min);
  print(0, "epoch 3\n");
  print(1, "epoch 3\nsaved\n");
  router.on_exit(1, now);
  router.on_leader(1, now);
  print(0, "deposed\n");
  EXPECT_EQ(out, "epoch 3\nsaved\n");
}

TEST(Router, MarkersWorkHoweverTheBytesArrive) {
  EXPECT_TRUE(rc::check([] {
    Screen screen;
    std::string rest = "a\nunfinished" + kShow + "b\x1e\nc" + kHide + "d\n";
    while (!rest.empty()) {
      const auto count = *rc::gen::inRange<std::size_t>(1, 12);
      screen.print(1, rest.substr(0, count));
      rest.erase(0, count);
      if (*rc::gen::arbitrary<bool>()) screen.wait(1s);
    }
    RC_ASSERT(screen.out == "b\x1e\nc");
    RC_ASSERT(screen.logs[1] == "a\nunfinishedb\x1e\ncd\n");
  }));
}

TEST_F(RouterTest, ARestartedWorkerIsHiddenAgain) {
  print(1, kShow + "evaluating\n");
  router.on_exit(1, now);
  print(1, "loading\n");
  EXPECT_EQ(out, "evaluating\n");
}

TEST_F(RouterTest, ShowsEachDistinctTracebackOnce) {
  const std::string first = traceback_of("ValueError: bad") + "more of the message\n";
  const std::string second = traceback_of("KeyError: 1");
  print(1, first, Stream::Err);
  print(0, first + "the leader's last line\n", Stream::Err);
  print(2, second, Stream::Err);
  router.on_exit(1, now);
  router.on_exit(0, now);
  wait(1s);
  EXPECT_EQ(err, first + "the leader's last line\n" + second);
  EXPECT_TRUE(router.was_in_a_traceback("bad"));
  EXPECT_FALSE(router.was_in_a_traceback("good"));
}

TEST_F(RouterTest, ASyntaxErrorIsATracebackToo) {
  const std::string error = "  File \"a.py\", line 1\n    def f(:\nSyntaxError: invalid syntax\n";
  for (const unsigned worker : {1, 0, 0}) {
    print(worker, error, Stream::Err);
    router.on_exit(worker, now);
  }
  EXPECT_EQ(err, error);
}

TEST_F(RouterTest, LastWordsAreShownUnlessTheLeaderSaidThem) {
  print(0, "usage: a.py\n", Stream::Err);
  print(1, "usage: a.py\nno data\n", Stream::Err);
  router.show_last_words(1);
  router.show_last_words(0);
  EXPECT_EQ(err, "usage: a.py\nno data\n");
}

}  // namespace
}  // namespace shoal::cli
