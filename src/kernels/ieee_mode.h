// Keeps the caller's floating-point mode out of the kernels' results.
#pragma once

#include <cfenv>

namespace shoal::kernels {

// Rounds to nearest and keeps subnormals while it lives. A thread inherits the mode of its creator,
// so after torch.set_flush_denormal() an owner and its mirror could otherwise drift apart.
class IeeeMode {
 public:
  IeeeMode() {
    std::fegetenv(&callers_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~IeeeMode() { std::fesetenv(&callers_); }
  IeeeMode(const IeeeMode&) = delete;
  IeeeMode& operator=(const IeeeMode&) = delete;

 private:
  std::fenv_t callers_{};
};

}  // namespace shoal::kernels
