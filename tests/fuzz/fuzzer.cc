// One libFuzzer program for all targets. SHOAL_FUZZ_TARGET names one, and without it they are
// listed. If SHOAL_FUZZ_CORPUS names a folder, the target's seeds are written there first.
#include <fmt/core.h>

#include <cstdint>
#include <cstdlib>
#include <fstream>

#include "fuzz/targets.h"

namespace {

bool (*run)(std::string_view) = nullptr;

}  // namespace

extern "C" [[gnu::visibility("default")]] int LLVMFuzzerInitialize(int* /*count*/,
                                                                   char*** /*arguments*/) {
  const char* name = std::getenv("SHOAL_FUZZ_TARGET");
  const char* corpus = std::getenv("SHOAL_FUZZ_CORPUS");
  for (const shoal::fuzz::Target& target : shoal::fuzz::all_targets()) {
    if (name == nullptr) fmt::print("{}\n", target.name);
    if (name == nullptr || std::string_view(name) != target.name) continue;
    run = target.run;
    if (corpus == nullptr) return 0;
    int number = 0;
    for (const std::string& seed : target.seeds()) {
      std::ofstream(fmt::format("{}/seed-{}", corpus, number++), std::ios::binary) << seed;
    }
    return 0;
  }
  if (name != nullptr) fmt::print(stderr, "there is no target \"{}\"\n", name);
  std::exit(name == nullptr ? 0 : 2);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  run({reinterpret_cast<const char*>(data), size});
  return 0;
}
