#include "jobs/shell.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <cstdio>

#include "base/error.h"

namespace shoal::jobs {
namespace {

std::string printed_by_bash(const std::string& script) {
  ::setenv("SCRIPT", script.c_str(), 1);
  std::FILE* const bash = ::popen("bash -c \"$SCRIPT\"", "r");
  std::string printed;
  for (int c = 0; (c = std::fgetc(bash)) != EOF;) printed += static_cast<char>(c);
  ::pclose(bash);
  return printed;
}

TEST(Shell, BashReadsBackAnyText) {
  EXPECT_TRUE(rc::check([] {
    const auto letters =
        rc::gen::elementOf(std::string("an0 \t\r\n\x01\x7f\xe9'\"\\$`(){}*?~#!;&|<=-,"));
    const auto words = *rc::gen::container<Words>(rc::gen::container<std::string>(letters));
    std::string expected = "[first]";
    for (const std::string& word : words) expected += '[' + word + ']';
    const std::string quoted = shell_words(words);
    RC_ASSERT(printed_by_bash("printf '[%s]' first " + quoted) == expected);
    RC_ASSERT(quoted.find("\n#") == std::string::npos && quoted.find('\r') == std::string::npos);
  }));
}

TEST(Shell, SplitsACommandAndExpandsNothing) {
  const SplitCommand split = split_command("a  'b $c' \"d \\\" \\e\" f\\ g '' \\\n h'i'\n");
  EXPECT_THAT(split.words, testing::ElementsAre("a", "b $c", "d \" \\e", "f g", "", "hi"));
  EXPECT_EQ(split.first_special, 0);
  EXPECT_EQ(split_command("a && b").first_special, '&');
  EXPECT_EQ(split_command("a \"$(b)\"").first_special, '$');
  EXPECT_THROW(split_command("a 'b"), InputError);
}

}  // namespace
}  // namespace shoal::jobs
