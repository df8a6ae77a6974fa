#include "store/run_folder.h"

#include <gmock/gmock.h>

#include <cmath>

#include "base/error.h"
#include "store/files.h"
#include "store/job_status.h"
#include "store/scratch.h"

namespace shoal::store {
namespace {

namespace fs = std::filesystem;
using test::write_text;
using ::testing::ElementsAre;

class RunFolderTest : public ::testing::Test {
 protected:
  test::Scratch scratch;
  fs::path run = scratch / "runs/train";
  Command command{"/train.py", "not UTF-8: \xff"};
};

TEST_F(RunFolderTest, IsPrivateAndHasTheTokenOnlyWhileLive) {
  {
    RunFolder folder(run, command, false);
    folder.publish({"127.0.0.1:5", "secret"});
    EXPECT_EQ(fs::status(run).permissions(), fs::perms{0700});
    EXPECT_EQ(fs::status(run / "token").permissions(), fs::perms{0600});
    EXPECT_EQ(read_contact(run).address, "127.0.0.1:5");
    EXPECT_EQ(read_contact(run).token, "secret");
  }
  EXPECT_FALSE(fs::exists(run / "token"));
  EXPECT_THROW(read_contact(run), InputError);
}

TEST_F(RunFolderTest, IsLockedToOneJob) {
  RunFolder folder(run, command, false);
  folder.publish({"127.0.0.1:5", "secret"});
  EXPECT_THROW(RunFolder(run, command, true), InputError);
  EXPECT_EQ(read_contact(run).token, "secret");
}

TEST_F(RunFolderTest, AGuestSharesOnlyItsOwnStoresFolder) {
  RunFolder folder(run, command, false);
  folder.publish({"10.0.0.1:5", "secret"});
  EXPECT_FALSE(RunFolder(run, command, RunFolder::Guest{"10.0.0.1:5"}).is_keeper());
  EXPECT_THROW(RunFolder(run, command, RunFolder::Guest{"10.0.0.2:5"}), InputError);
  EXPECT_EQ(read_contact(run).token, "secret");
}

TEST_F(RunFolderTest, EqualsShareAFolderAndKeepAnotherJobsSnapshots) {
  const fs::path manifest = run / "snapshots/step-000000001-v1-s1/manifest.json";
  {
    auto first = std::make_unique<RunFolder>(run, command, RunFolder::Equal{7, "ours", true});
    fs::create_directories(manifest.parent_path());
    write_text(manifest, "{}");
    RunFolder second(run, command, RunFolder::Equal{7, "ours", true});
    EXPECT_FALSE(second.is_keeper());
    first.reset();
    second.try_to_keep();
    EXPECT_TRUE(second.is_keeper());
  }
  EXPECT_THROW(RunFolder(run, command, RunFolder::Equal{9, "ours", false}), InputError);
  EXPECT_TRUE(fs::exists(manifest));
  const RunFolder fresh(run, command, RunFolder::Equal{9, "ours", true});
  EXPECT_FALSE(fs::exists(manifest));
  EXPECT_EQ(job_in(run), 9U);
}

TEST_F(RunFolderTest, RefusesSomebodyElsesFolderUntouched) {
  fs::create_directories(run);
  const fs::perms before = fs::status(run).permissions();
  write_text(run / "thesis.txt", "mine");
  EXPECT_THROW(RunFolder(run, command, true), InputError);
  EXPECT_THROW(RunFolder(run / "thesis.txt", command, true), InputError);
  write_text(run / "run.json", R"({"version": 1, "format": "other"})");
  EXPECT_THROW(RunFolder(run, command, true), InputError);
  EXPECT_THAT(names_in(run), ElementsAre("run.json", "thesis.txt"));
  EXPECT_EQ(fs::status(run).permissions(), before);
}

TEST_F(RunFolderTest, RefusesANewerFormat) {
  fs::create_directories(run);
  write_text(run / "run.json", R"({"version": 2, "format": "shoal-run"})");
  EXPECT_THAT([&] { RunFolder(run, command, true); },
              ::testing::ThrowsMessage<InputError>(::testing::HasSubstr("upgrade")));
}

TEST_F(RunFolderTest, AFinishedJobNeedsFreshWhichRemovesOnlyOurFiles) {
  RunFolder(run, command, false).mark_finished();
  for (const char* name : {"events.jsonl", "events.jsonl.1", "frozen-00000000000000ab.safetensors",
                           "frozen-00000000000000ab-copy.safetensors", "logs/worker-12.log",
                           "logs/worker-notes.log", "model.pt"}) {
    write_text(run / name, "text");
  }
  EXPECT_THROW(RunFolder(run, command, false), InputError);
  const RunFolder folder(run, command, true);
  EXPECT_THAT(names_in(run), ElementsAre("frozen-00000000000000ab-copy.safetensors", "logs",
                                         "model.pt", "run.json", "run.lock"));
  EXPECT_THAT(names_in(run / "logs"), ElementsAre("worker-notes.log"));
  EXPECT_FALSE(read_run_info(run).finished);
}

TEST_F(RunFolderTest, NoticesAnotherCommand) {
  EXPECT_FALSE(RunFolder(run, command, false).command_changed());
  EXPECT_FALSE(RunFolder(run, command, false).command_changed());
  EXPECT_TRUE(RunFolder(run, {"/other.py"}, false).command_changed());
}

TEST_F(RunFolderTest, TheDefaultResumesOrMovesOn) {
  const fs::path second = scratch / "runs/train-2";
  EXPECT_EQ(choose_run_folder(run, command, false), run);
  RunFolder(run, command, false).mark_finished();
  EXPECT_EQ(choose_run_folder(run, command, false), second);
  EXPECT_EQ(choose_run_folder(run, command, true), run);
  EXPECT_EQ(choose_run_folder(run, {"/other.py"}, true), second);

  const RunFolder unfinished(second, command, false);
  fs::remove_all(run);
  EXPECT_EQ(choose_run_folder(run, command, false), second);
}

TEST_F(RunFolderTest, TheDefaultDoesNotPassOverWhatMayBeItsJob) {
  using ::testing::HasSubstr;
  const auto refusal = [this] {
    return failure_of([this] { choose_run_folder(run, command, false); });
  };
  const fs::path second = scratch / "runs/train-2";
  const std::string newer = R"({"version": 2, "format": "shoal-run"})";
  for (const char* name : {"runs/train", "runs/train-big"}) fs::create_directories(scratch / name);
  write_text(run / "thesis.txt", "mine");
  write_text(scratch / "runs/train-big/run.json", newer);
  EXPECT_EQ(choose_run_folder(run, command, false), second);

  fs::create_directories(second);
  write_text(second / "run.json", "{");
  EXPECT_THAT(refusal(), AllOf(HasSubstr("train-2/run.json is damaged"), HasSubstr("--run-dir")));
  fs::remove_all(second);
  write_text(run / "run.json", newer);
  EXPECT_THAT(refusal(), AllOf(HasSubstr("upgrade"), HasSubstr("--run-dir")));
}

TEST_F(RunFolderTest, StatusSurvivesTheFileAndTellsWhenTheLauncherIsGone) {
  JobStatus status{.step = 7, .metrics = {{"loss", NAN}}, .samples = {{2, 64}}, .snapshot = "s"};
  status.members = {{.member = 3, .worker = 2, .leader = true, .share = 0.5}, {.member = 4}};
  {
    const RunFolder folder(run, command, false);
    EXPECT_EQ(load_status(run).state, JobState::Live);
    save_status(run, status);
    const JobStatus loaded = load_status(run);
    status.updated = loaded.updated;
    EXPECT_EQ(to_json_text(loaded), to_json_text(status));
  }
  EXPECT_EQ(load_status(run).state, JobState::LauncherGone);
  status.state = JobState::Stopped;
  save_status(run, status);
  EXPECT_EQ(load_status(run).state, JobState::Stopped);
}

TEST_F(RunFolderTest, ADamagedStatusIsAnError) {
  const RunFolder folder(run, command, false);
  const std::string deep = std::string(100'000, '[') + std::string(100'000, ']');
  for (const std::string& text : std::vector<std::string>{
           "{", "[]", R"({"version": 1})", R"({"version": -1})", "{\"a\":" + deep + ",\"b\":1}"}) {
    write_text(run / "status.json", text);
    EXPECT_THROW(load_status(run), Error);
  }
}

}  // namespace
}  // namespace shoal::store
