// Words, to and from the way that a shell writes them.
#pragma once

#include <string>
#include <string_view>

#include "jobs/job.h"

namespace shoal::jobs {

// One word for bash that stands for exactly this text. No line of it begins with any of the text,
// so nothing that reads a script by lines, as sbatch does, can take the text for a directive.
std::string shell_word(std::string_view text);

std::string shell_words(const Words& words);

struct SplitCommand {
  Words words;
  char first_special = 0;  // a character that a shell would have acted on, if there is one
};

// Honours quotes and backslashes as a shell does, and expands nothing. Throws InputError.
SplitCommand split_command(std::string_view text);

}  // namespace shoal::jobs
