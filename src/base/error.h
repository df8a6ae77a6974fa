// How things go wrong: misuse and bad input throw, and a broken invariant aborts. A peer's failure
// is neither; it is an ordinary event.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace shoal {

// Something failed, and the message tells the user why.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// The user's arguments or files are wrong. The command line exits with status 2.
class InputError : public Error {
 public:
  using Error::Error;
};

// Runs `work`, and returns what it threw, or nothing.
template <class Work>
std::string failure_of(const Work& work) {
  try {
    work();
    return {};
  } catch (const std::exception& failure) {
    return failure.what();
  }
}

[[noreturn]] void broken_invariant(const char* what, const char* file, int line);

inline void ensure(bool holds, const char* what, const char* file = __builtin_FILE(),
                   int line = __builtin_LINE()) {
  if (!holds) broken_invariant(what, file, line);
}

}  // namespace shoal
