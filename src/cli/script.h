// How the user's script is started.
#pragma once

#include "cli/commands.h"
#include "platform/process.h"

namespace shoal::cli {

// With this process's environment, less whatever ties it to a job. Throws InputError if the script
// or the interpreter is not there.
platform::Launch launch_of(const Script& script);

}  // namespace shoal::cli
