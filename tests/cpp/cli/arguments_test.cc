#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <cstdlib>

#include "base/error.h"
#include "cli/commands.h"

namespace shoal::cli {
namespace {

using Words = std::vector<std::string>;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

RunOptions parse_run(const Words& words) { return std::get<RunOptions>(parse_arguments(words)); }

TEST(Arguments, FlagsComeBeforeTheScript) {
  const RunOptions options =
      parse_run({"run", "-n", "010", "--fresh", "--redundancy=0", "--run-dir", "dir", "--silence",
                 "1.5s", "train.py", "-n", "2"});
  EXPECT_EQ(options.workers, 10U);
  EXPECT_EQ(options.redundancy, 0U);
  EXPECT_TRUE(options.fresh);
  EXPECT_EQ(options.run_dir, "dir");
  EXPECT_EQ(options.script.path, "train.py");
  EXPECT_THAT(options.script.arguments, ElementsAre("-n", "2"));
  EXPECT_EQ(parse_run({"run", "status"}).workers, std::nullopt);
}

TEST(Arguments, WhateverFollowsTheScriptIsTheScripts) {
  EXPECT_TRUE(rc::check([] {
    const auto word =
        rc::gen::element<std::string>("--", "--help", "--json", "[a,b]", "", "run", "-n");
    const auto rest =
        *rc::gen::container<Words>(rc::gen::oneOf(word, rc::gen::string<std::string>()));
    Words words{"run", "-n2", "train.py"};
    words.insert(words.end(), rest.begin(), rest.end());
    RC_ASSERT(parse_run(words).script.arguments == rest);
    words[0] = "check";
    words[1] = "--json";
    RC_ASSERT(std::get<CheckOptions>(parse_arguments(words)).script.arguments == rest);
  }));
}

TEST(Arguments, TheEnvironmentFillsInButDoesNotOverride) {
  ::setenv("SHOAL_KEEP_SNAPSHOTS", "7", 1);
  EXPECT_EQ(parse_run({"run", "a.py"}).keep_snapshots, 7U);
  EXPECT_EQ(parse_run({"run", "--keep-snapshots", "1", "a.py"}).keep_snapshots, 1U);
  ::setenv("SHOAL_KEEP_SNAPSHOTS", "many", 1);
  EXPECT_THROW(parse_run({"run", "a.py"}), InputError);
  ::unsetenv("SHOAL_KEEP_SNAPSHOTS");
}

TEST(Arguments, SaysWhatIsWrong) {
  const std::vector<std::pair<Words, std::string>> cases{
      {{}, "name a command"},
      {{"train.py"}, "train.py"},
      {{"run"}, "SCRIPT"},
      {{"run", "-n"}, "--workers"},
      {{"run", "-n", "0", "a.py"}, "'0' needs --listen"},
      {{"run", "-n", "-1", "a.py"}, "'-1'"},
      {{"run", "--bogus", "a.py"}, "--bogus"},
      {{"run", "--encoding", "raid", "a.py"}, "mirror"},
      {{"run", "--sync", "fast", "a.py"}, "not known"},
      {{"run", "--snapshot-every", "10", "a.py"}, "not a duration"},
      {{"run", "--silence", "never", "a.py"}, "not a duration"},
      {{"export", "dir"}, "FILE"}};
  for (const auto& wrong : cases) {
    EXPECT_THAT([&] { parse_arguments(wrong.first); },
                ThrowsMessage<InputError>(HasSubstr(wrong.second)));
  }
}

TEST(Arguments, EveryCommandHasHelpWithAnExample) {
  for (const std::string command : {"run", "check", "serve", "status", "export"}) {
    EXPECT_THAT(std::get<PrintOptions>(parse_arguments({command, "--help"})).text,
                HasSubstr("Example:\n  shoal " + command));
  }
}

}  // namespace
}  // namespace shoal::cli
