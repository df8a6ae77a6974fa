#include "jobs/job.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include "base/error.h"

namespace shoal::jobs {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

const std::string kLeast = "version: 1\ncommand: train.py\n";
const std::string kFull = R"(version: 1
name: ResNet_50
command: python train.py --title "a b" --rate=1.10
env: {ANSWER: no, RATE: 1.10, EMPTY: ""}
setup: |
  module load cuda
  source env/bin/activate
stage: [mkdir -p /tmp/d, cp a /tmp/d]
workers: {min: 3, max: 8, per_host: 2}
devices: 1g.5gb
cpus: 4
memory: 8GiB
priority: low
time_limit: &limit 600s
resumable: no
run: {snapshot_every: *limit, plaintext: true, ports: 7500-7599}
store: {url: "etcds://a:1,b:2", password_file: /p}
slurm: {partition: gpu, options: [--exclusive]}
kubernetes:
  volumes:
    - {path: /data, claim: sets, read_only: true}
)";

std::string refusal_of(const std::string& text) {
  try {
    parse_job(text);
  } catch (const InputError& error) {
    return error.what();
  }
  return "accepted";
}

void expect_full(const Job& job) {
  EXPECT_EQ(job.name, "ResNet_50");
  EXPECT_THAT(job.command, ElementsAre("python", "train.py", "--title", "a b", "--rate=1.10"));
  EXPECT_EQ(job.env, (TextMap{{"ANSWER", "no"}, {"RATE", "1.10"}, {"EMPTY", ""}}));
  EXPECT_EQ(job.setup, "module load cuda\nsource env/bin/activate\n");
  EXPECT_EQ(job.stage, "mkdir -p /tmp/d\ncp a /tmp/d");
  EXPECT_EQ(job.workers.least, 3U);
  EXPECT_EQ(job.workers.most, 8U);
  EXPECT_EQ(job.device.kind, Device::Kind::Slice);
  EXPECT_EQ(job.memory, std::uint64_t{8} << 30);
  EXPECT_EQ(job.priority, -50);
  EXPECT_EQ(job.time_limit, 10min);
  EXPECT_FALSE(job.resumable);
  EXPECT_EQ(job.run,
            (TextMap{{"snapshot-every", "600s"}, {"plaintext", ""}, {"ports", "7500-7599"}}));
  EXPECT_EQ(job.store, (TextMap{{"store", "etcds://a:1,b:2"}, {"store-password-file", "/p"}}));
  EXPECT_EQ(job.kubernetes.volumes.at(0).source, "sets");
  EXPECT_THAT(job.warnings, ElementsAre());
}

TEST(JobFile, ReadsTheSameHoweverItWasSaved) {
  std::string windows = "\xef\xbb\xbf";
  std::string wide = "\xff\xfe";
  for (const char c : kFull) {
    windows += c == '\n' ? "\r\n" : std::string(1, c);
    wide += {c, '\0'};
  }
  for (const std::string& text : {kFull, windows, wide, "---\n" + kFull + "---\n"}) {
    expect_full(parse_job(text));
  }
}

TEST(JobFile, HasDefaults) {
  const Job job = parse_job(kLeast + "run:\nworkers: {min: 3, per_host: 2}", "dir/my run (2).yaml");
  EXPECT_EQ(job.name, "my-run-2");
  EXPECT_EQ(job.workers.most, 4U);
  EXPECT_TRUE(job.resumable);
  EXPECT_FALSE(parse_job(kLeast + "run: {snapshot_every: never}").resumable);
}

TEST(JobFile, NamesTheLineAndTheNearestKey) {
  const std::pair<std::string, std::string> cases[]{
      {"wrokers: 2", "job.yaml:3: wrokers: there is no such key. Did you mean 'workers'?"},
      {"Time-Limit: 2h", "Did you mean 'time_limit'?"},
      {"run:\n  # note\n  redundnacy: 1", "job.yaml:5: run.redundnacy: "},
      {"run: {redundnacy: 1}", "Did you mean 'redundancy'?"},
      {"partition: gpu", "Did you mean 'slurm.partition'?"},
      {"workers: {smallest: 1}", "of: min, max, per_host"}};
  for (const auto& [text, message] : cases) {
    EXPECT_THAT(refusal_of(kLeast + text), HasSubstr(message));
  }
}

TEST(JobFile, RefusesWhatItWouldMisread) {
  const std::pair<std::string, std::string> cases[]{
      {"command: other.py", ":3: 'command' is already on line 2"},
      {"name: \"open\nworkers: 4\n", "quoted scalar from line 3"},
      {"run:\n\trestarts: 1", "spaces, not tabs"},
      {"name:\u00a0x\ncpus: 1", "Line 3 has a no-break space"},
      {"---\nname: second", ":4: a second document"},
      {"setup: !include a.sh", "tags mean nothing"},
      {"setup: \"a\\0b\"", "NUL"},
      {"name: caf\xe9\n", ":3: this is not UTF-8"},
      {"time_limit: 60", "'60' is not a duration"},
      {"memory: 8", "'8' is not a size"},
      {"memory:", "memory: it lacks"},
      {"devices: 2", "Each worker takes one"},
      {"workers: {min: 3, max: 2}", "more than max"},
      {"workers: {max: 3, per_host: 2}", "not a multiple"},
      {"workdir: \"a\\n#SBATCH\"", "'a\\x0a#SBATCH' is not one line"},
      {"env: {SHOAL_TOKEN: x}", "secrets stay out"},
      {"env: {OPTIND: 1}", "belongs to the shell"},
      {"store: etcd://root:secret@a:2379", "this is not a set of keys"},
      {"env: {SHOAL_FRESH: 1}", "for `shoal submit` to set"},
      {"env: {A-B: x}", "a variable's name"},
      {"store: {user: me}", "needs a url"},
      {"slurm: {options: [--output=x]}", "for Shoal to set"},
      {"resumable: true\nrun: {snapshot_every: never}", ":3: resumable: "}};
  for (const auto& [text, message] : cases) {
    EXPECT_THAT(refusal_of(kLeast + text), HasSubstr(message));
  }
  EXPECT_THAT(refusal_of(""), HasSubstr("add `version: 1`"));
  EXPECT_THAT(refusal_of("novel: 1\nversion: 2"), HasSubstr("upgrade"));
  EXPECT_THAT(refusal_of(kLeast + "store: {url: 'etcd://me:hush@a:1'}"),
              testing::AllOf(HasSubstr("password_file"), testing::Not(HasSubstr("hush"))));
}

TEST(JobFile, WarnsOfWhatOnlyAShellWouldExpand) {
  const Job job = parse_job("version: 1\ncommand: a.py $HOME\nenv: {PATH: $PATH:/x}\nworkdir: ~/w");
  EXPECT_THAT(job.command, ElementsAre("a.py", "$HOME"));
  EXPECT_THAT(job.warnings,
              ElementsAre(StartsWith("job.yaml:2: command"), StartsWith("job.yaml:3: env.PATH"),
                          StartsWith("job.yaml:4: workdir")));
}

TEST(JobFile, BoundsSizeDepthAndAliases) {
  EXPECT_THAT(refusal_of(kLeast + std::string(kLargestJobFile, '#')), HasSubstr("at most 64"));
  EXPECT_THAT(refusal_of(std::string(60'000, '[')), HasSubstr("nested too deeply"));
  EXPECT_THAT(refusal_of("a: &a [*a]"), HasSubstr("nothing above is marked &a"));
  std::string wide = "k0: &k0 text\n";
  std::string deep = wide;
  for (int level = 1; level < 20; ++level) {
    deep += fmt::format("k{0}: &k{0} [*k{1}]\n", level, level - 1);
    wide += fmt::format("k{0}: &k{0} [", level);
    for (int copy = 0; copy < 50; ++copy) wide += fmt::format("*k{}, ", level - 1);
    wide += "]\n";
  }
  EXPECT_THAT(refusal_of(wide), HasSubstr("aliases make the file too large"));
  EXPECT_THAT(refusal_of(deep), HasSubstr("nested too deeply"));
  EXPECT_THROW(load_job("/dev/zero"), InputError);
}

TEST(JobFile, ADamagedFileGivesAJobOrALine) {
  EXPECT_TRUE(rc::check([] {
    std::string text = kFull;
    for (int edits = 0; edits < 3; ++edits) {
      const auto at = *rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, text.size()));
      text[at] = *rc::gen::elementOf(std::string("\n\t :-[]{}&*!|>'\"#%,?0a\xff"));
      const std::string result = refusal_of(text);
      RC_ASSERT(result == "accepted" || result.starts_with("job.yaml:"));
    }
  }));
}

}  // namespace
}  // namespace shoal::jobs
