#include "net/arena.h"

#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <cstdlib>
#include <filesystem>
#include <thread>

#include "net/fixture.h"
#include "net/shared_file.h"

namespace shoal::net {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::size_t kMiB = std::size_t{1} << 20;

class ArenaTest : public testing::TestWithParam<const char*> {
 protected:
  Arena arena{{GetParam()}};
};

INSTANTIATE_TEST_SUITE_P(Kinds, ArenaTest, testing::Values("", "/dev/shm"),
                         [](const auto& kind) { return *kind.param ? "Shared" : "Private"; });

TEST_P(ArenaTest, BlocksAreAlignedAndApart) {
  std::vector<Block> blocks;
  for (const std::size_t size : {0UL, 1UL, 63UL, 65UL, 4096UL, kMiB + 4, 5 * kMiB, 100UL}) {
    const Block& block = blocks.emplace_back(arena.allocate(size));
    EXPECT_EQ(block.bytes().size(), size);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(block.bytes().data()) % 64, 0U);
    std::ranges::fill(block.bytes(), static_cast<std::byte>(blocks.size()));
  }
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    const Bytes bytes = blocks[i].bytes();
    EXPECT_EQ(std::ranges::count(bytes, static_cast<std::byte>(i + 1)), std::ssize(bytes));
  }
}

TEST_P(ArenaTest, FreedBlocksAreUsedAgain) {
  const auto step = [&] {
    const Block small = arena.allocate(100);
    Block large = arena.allocate(kMiB);
    large = arena.allocate(kMiB);
  };
  step();
  const std::uint64_t footprint = arena.footprint();
  EXPECT_GE(footprint, 2 * kMiB + 100);
  for (int i = 0; i < 100; ++i) step();
  EXPECT_EQ(arena.footprint(), footprint);
}

TEST_P(ArenaTest, ThreadsNeverGetTheSameBlock) {
  std::vector<std::jthread> threads;
  for (const float mark : {1.0F, 2.0F, 3.0F}) {
    threads.emplace_back([this, mark] {
      for (int i = 0; i < 2000; ++i) {
        const Block block = arena.allocate(256);
        std::ranges::fill(block.floats(), mark);
        ASSERT_EQ(std::ranges::count(block.floats(), mark), 64);
      }
    });
  }
}

TEST(SharedArena, ItsFileHasNoNameAndIsPrivateToTheUser) {
  if (!can_share()) GTEST_SKIP() << "/dev/shm is too small";
  const Arena arena({"/dev/shm"});
  struct stat status {};
  ASSERT_EQ(::fstat(arena.shared_file()->offer().descriptor, &status), 0);
  EXPECT_EQ(status.st_nlink, 0U);
  EXPECT_EQ(status.st_mode & 0777, 0600U);
}

class FallbackTest : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(::mkdtemp(directory.data()), nullptr); }
  void TearDown() override { std::filesystem::remove(directory); }

  // Runs `body` on a thread that alone sees a tmpfs of that size on the directory.
  void on_mount(const char* size, const std::function<void()>& body) {
    bool mounted = false;
    std::thread([&] {
      mounted = ::unshare(CLONE_NEWNS) == 0 &&
                ::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
                ::mount("tmpfs", directory.c_str(), "tmpfs", 0, size) == 0;
      if (mounted) body();
    }).join();
    if (!mounted) GTEST_SKIP() << "mounting a tmpfs needs privileges";
  }

  ArenaOptions options(const std::string& path) {
    return {path, [this](const std::string& sentence) { said.push_back(sentence); }};
  }

  std::string directory = testing::TempDir() + "shoal-arena-XXXXXX";
  std::vector<std::string> said;
};

TEST_F(FallbackTest, AMissingDirectory) {
  Arena arena(options(directory + "/missing"));
  EXPECT_EQ(arena.shared_file(), nullptr);
  EXPECT_EQ(arena.allocate(kMiB).bytes().size(), kMiB);
  EXPECT_THAT(said, ElementsAre(AllOf(HasSubstr("/missing"), HasSubstr("No such file"))));
}

TEST_F(FallbackTest, DockersDefaultMount) {
  on_mount("size=64m", [&] {
    const Arena arena(options(directory));
    EXPECT_EQ(arena.shared_file(), nullptr);
    EXPECT_THAT(said, ElementsAre(AllOf(HasSubstr(directory), HasSubstr("64 MiB free"),
                                        HasSubstr("TCP"), HasSubstr("--shm-size"))));
  });
}

TEST_F(FallbackTest, AMountThatFillsUpKeepsRoomForOthers) {
  on_mount("size=72m", [&] {
    Arena arena(options(directory));
    std::vector<Block> blocks(16);
    for (Block& block : blocks) {
      block = arena.allocate(kMiB);
      std::ranges::fill(block.floats(), 1.0F);
    }
    EXPECT_TRUE(arena.shared_file()->offset_of(blocks.front().bytes()));
    EXPECT_FALSE(arena.shared_file()->offset_of(blocks.back().bytes()));
    EXPECT_GE(std::filesystem::space(directory).available, 64 * kMiB);
    EXPECT_THAT(said, ElementsAre(HasSubstr("TCP")));
  });
}

}  // namespace
}  // namespace shoal::net
