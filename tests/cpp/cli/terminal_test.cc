#include "cli/terminal.h"

#include <fcntl.h>
#include <gmock/gmock.h>

#include <csignal>

#include "base/descriptor.h"

namespace shoal::cli {
namespace {

using namespace std::chrono_literals;

struct Channel {
  Channel() {
    std::array<int, 2> ends{};
    EXPECT_EQ(::pipe2(ends.data(), O_CLOEXEC), 0);
    reader = Descriptor(ends[0]);
    writer = Descriptor(ends[1]);
  }

  [[nodiscard]] std::string read_until(std::string_view end) const {
    std::string text;
    std::array<char, 65536> block{};
    while (!text.ends_with(end)) {
      const ssize_t count = ::read(reader.get(), block.data(), block.size());
      if (count <= 0) break;
      text.append(block.data(), static_cast<std::size_t>(count));
    }
    return text;
  }

  Descriptor reader;
  Descriptor writer;
};

TEST(Terminal, NobodyContinuesAnothersLine) {
  const Channel both;
  Terminal terminal(both.writer.get(), both.writer.get());
  terminal.show(0, Stream::Out, "a");
  terminal.show(0, Stream::Out, "b");
  terminal.show(1, Stream::Out, "c");
  terminal.set_progress("not on a pipe");
  terminal.print("end\n");
  EXPECT_EQ(both.read_until("end\n"), "ab\nc\nend\n");
}

TEST(Terminal, AClosedStdoutDoesNoHarm) {
  std::signal(SIGPIPE, SIG_IGN);
  Channel out;
  const Channel err;
  out.reader.close();
  Terminal terminal(out.writer.get(), err.writer.get());
  terminal.show(0, Stream::Out, "unheard\n");
  terminal.print("end\n");
  EXPECT_EQ(err.read_until("end\n"), "end\n");
}

TEST(Terminal, AStalledReaderLosesOldLinesButNotTheLast) {
  const Channel both;
  Terminal terminal(both.writer.get(), both.writer.get());
  const std::string line = std::string(Terminal::kMostWaitingBytes / 8, 'x') + '\n';
  for (int i = 0; i < 24; ++i) terminal.show(0, Stream::Out, line);
  terminal.show(0, Stream::Out, "end\n");
  EXPECT_FALSE(terminal.drain(0s));
  const std::string text = both.read_until("end\n");
  EXPECT_NE(text.find("output was skipped"), std::string::npos);
  EXPECT_LT(text.size(), 24 * line.size());
}

}  // namespace
}  // namespace shoal::cli
