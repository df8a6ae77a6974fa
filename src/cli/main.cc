#include <cstdio>
#include <exception>

#include "base/descriptor.h"
#include "base/error.h"
#include "cli/commands.h"
#include "meeting/waiting.h"
#include "platform/signals.h"

namespace shoal::cli {
namespace {

int execute(const PrintOptions& options) {
  std::fputs(options.text.c_str(), stdout);
  return kExitDone;
}

int complain(const std::exception& error, int status) {
  std::fprintf(stderr, "shoal: %s\n", error.what());
  return status;
}

int dispatch(std::vector<std::string> arguments) {
  try {
    const int status = std::visit([](const auto& options) { return execute(options); },
                                  parse_arguments(std::move(arguments)));
    if (std::fflush(stdout) != 0 && errno != EPIPE) {
      throw Error("cannot write the output: {}", system_reason());
    }
    return status;
  } catch (const InputError& error) {
    return complain(error, kExitUsage);
  } catch (const meeting::LeftOut& error) {
    return complain(error, kExitStopped);
  } catch (const std::exception& error) {
    return complain(error, kExitFailed);
  }
}

}  // namespace
}  // namespace shoal::cli

int main(int argc, char** argv) {
  shoal::platform::prepare_process();
  return shoal::cli::dispatch({argv + 1, argv + argc});
}
