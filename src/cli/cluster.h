// Checks the flags for several hosts, and turns them into a plan.
#pragma once

#include "cli/commands.h"
#include "meeting/plan.h"
#include "meeting/waiting.h"
#include "platform/signals.h"

namespace shoal::cli {

// Fills in all but the run folder and the store's own settings. Throws InputError.
meeting::Plan plan_of(const ClusterOptions& options);

// The folder of a launcher that joins, and was given none. `name` says what it runs.
std::filesystem::path guest_folder(const meeting::Plan& plan, const std::string& name);

meeting::Pause pause_heeding(platform::Signals& signals);

// For while there is no terminal yet.
void print_notice(const store::Dispatch& dispatch);

}  // namespace shoal::cli
