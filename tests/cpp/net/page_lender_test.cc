#include "net/page_lender.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <thread>

#include "net/fixture.h"

namespace shoal::net {
namespace {

// As the default profile of some container runtimes does, but for the calling thread only.
bool forbid(unsigned system_call) {
  std::array<sock_filter, 4> filter{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, system_call, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog program{filter.size(), filter.data()};
  return ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

void expect_payloads_to_cross() {
  Loop loop;
  Peer peer(loop, {kToken, false}, "");
  const Block block = peer.arena.allocate(kMaxPayloadBytes);
  fill_pattern(block.bytes(), 0);
  const LinkId link = peer.transport->connect(peer.transport->listen());
  for (int i = 0; i < 3; ++i) peer.transport->send(link, {}, block.bytes());
  ASSERT_TRUE(run_until(loop, [&] { return peer.frames.size() == 3; }));
  for (const auto& frame : peer.frames) {
    EXPECT_TRUE(std::ranges::equal(frame.payload.bytes, block.bytes()));
  }
}

TEST(PageLender, PayloadsAreCopiedWhereLendingIsForbidden) {
  for (const unsigned system_call : {SYS_vmsplice, SYS_splice, SYS_pipe2}) {
    bool forbidden = false;
    std::thread([&] {
      forbidden = forbid(system_call);
      if (forbidden) expect_payloads_to_cross();
    }).join();
    if (!forbidden) GTEST_SKIP() << "this kernel has no seccomp";
  }
}

TEST(PageLender, ABrokenSocketIsAnErrorAndNotASignal) {
  const GuardedDescriptor unconnected(
      [] { return ::socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0); });
  const std::vector<std::byte> bytes(std::size_t{1} << 20);
  PageLender lender;
  const ssize_t written = lender.write(unconnected.get(), bytes);
  EXPECT_EQ(errno, EPIPE);
  EXPECT_EQ(written, -1);
}

}  // namespace
}  // namespace shoal::net
