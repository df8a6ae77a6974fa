// Carries dispatches from the network's threads to the launcher's. Training waits for those
// threads, so all that may be slow, such as writing files, is left to the launcher.
#pragma once

#include <mutex>
#include <vector>

#include "base/descriptor.h"
#include "store/dispatch.h"

namespace shoal::meeting {

class Relay {
 public:
  Relay();

  // Readable while dispatches wait.
  [[nodiscard]] int fd() const { return wakeup_.get(); }
  void post(store::Dispatch dispatch);
  std::vector<store::Dispatch> take();

 private:
  Descriptor wakeup_;
  std::mutex mutex_;
  std::vector<store::Dispatch> waiting_;
};

}  // namespace shoal::meeting
