#include "base/error.h"

#include <cstdio>
#include <cstdlib>

namespace shoal {

void broken_invariant(const char* what, const char* file, int line) {
  fmt::print(stderr, "shoal: this is a bug in Shoal: expected that {} ({}:{})\n", what, file, line);
  std::abort();
}

}  // namespace shoal
