// Sends a worker's gradients to the collectors of their chunks, and again wherever the collector
// changes, until the step commits.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "engine/context.h"

namespace shoal::engine {

// One parameter's gradient. The values stay where they are until the share's turn is over.
struct GradientArray {
  std::uint32_t parameter = 0;
  std::span<const float> values;
  // Whether these very values were pushed already.
  bool as_pushed = false;
};

class Pusher {
 public:
  explicit Pusher(Context& context) : context_(context) {}

  // Pushes a gradient that is still tentative.
  void push(const wire::Share& share, const GradientArray& gradient);
  // `gradients` is the whole of the share's final gradient.
  void seal(wire::SealedT sealed, std::span<const GradientArray> gradients);

  // Tells a new coordinator of the sealed shares. What was pushed before counts as lost.
  void on_view();
  void on_placement();
  void on_ledger();
  void clear();

 private:
  struct Outgoing {
    std::uint64_t turn = 0;
    // An empty array withdraws what was pushed.
    std::map<std::uint32_t, std::span<const float>> gradients;
    std::vector<MemberId> sent_to;
    std::optional<wire::SealedT> sealed;
  };

  Outgoing& outgoing(const wire::Share& share);
  void replace(Outgoing& share, std::uint32_t parameter, std::span<const float> values) const;
  void send_parameter(ShareId id, Outgoing& share, std::uint32_t parameter) const;
  void send_all(ShareId id, Outgoing& share) const;

  Context& context_;
  std::map<ShareId, Outgoing> shares_;
  std::vector<MemberId> collectors_;
};

}  // namespace shoal::engine
