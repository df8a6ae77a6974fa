// Holds the store's words back until etcd has the roster that they follow from. A store that
// another has replaced can write no roster, so nobody ever hears of its views.
#pragma once

#include <cstdint>
#include <deque>
#include <utility>

#include "net/transport.h"
#include "store/dispatch.h"

namespace shoal::store {

class Postbag {
 public:
  void add(net::LinkId link, Dispatch dispatch) {
    letters_.push_back({link, std::move(dispatch), kUnstamped});
  }

  // What was added since the last call may go once the roster with this serial is written.
  void stamp(std::uint64_t serial) {
    for (auto at = letters_.rbegin(); at != letters_.rend() && at->serial == kUnstamped; ++at) {
      at->serial = serial;
    }
  }

  template <class Send>
  void release(std::uint64_t written, Send send) {
    for (; !letters_.empty() && letters_.front().serial <= written; letters_.pop_front()) {
      send(letters_.front().link, letters_.front().dispatch);
    }
  }

 private:
  static constexpr std::uint64_t kUnstamped = kNoLimit;
  struct Letter {
    net::LinkId link;
    Dispatch dispatch;
    std::uint64_t serial;
  };
  std::deque<Letter> letters_;
};

}  // namespace shoal::store
