// A batch is a number of *units*, the smallest shares that the rules allow, and a *rest* that is
// less than one. The rest goes to the *tail*, the last taker that gets anything. A taker's time
// only grows with its share, so the earliest finish is found by bisecting on a *deadline*, at a
// cost that does not depend on the size of the batch.
#include "sync/shares.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <utility>

#include "base/error.h"

namespace shoal::sync {
namespace {

// Finishing times that are relatively closer than this are a tie.
constexpr double kTie = 1e-9;

std::uint64_t unit_of(const PieceRules& rules) {
  ensure(rules.largest > 0, "a piece may have samples");
  return rules.fixed ? rules.largest : std::clamp<std::uint64_t>(rules.multiple, 1, rules.largest);
}

// The largest piece that is made of whole units.
std::uint64_t full_piece(const PieceRules& rules) {
  return rules.largest - rules.largest % unit_of(rules);
}

// All pieces but the last are made of whole units.
std::uint64_t count_pieces(std::uint64_t samples, std::uint64_t largest, std::uint64_t full) {
  if (samples <= largest) return samples > 0 ? 1 : 0;
  return 2 + (samples - largest - 1) / full;
}

double seconds_for(const Cost& cost, std::uint64_t pieces, std::uint64_t samples) {
  return cost.fixed * static_cast<double>(pieces) + cost.per_sample * static_cast<double>(samples);
}

std::optional<Cost> median_cost(std::span<const Taker> takers, const PieceRules& rules) {
  std::vector<Cost> known;
  for (const Taker& taker : takers) {
    if (taker.cost.known()) known.push_back(taker.cost);
  }
  if (known.empty()) return std::nullopt;
  const auto middle = known.begin() + std::ssize(known) / 2;
  std::nth_element(known.begin(), middle, known.end(), [&](const Cost& a, const Cost& b) {
    return seconds_for(a, 1, rules.largest) < seconds_for(b, 1, rules.largest);
  });
  return *middle;
}

// Narrows [0, late] to the moment at which `met` turns true, and returns both sides of it.
template <class Predicate>
std::pair<double, double> bisect(double late, Predicate met) {
  double early = 0;
  for (int round = 0; round < 200 && late - early > kTie * late; ++round) {
    const double middle = std::midpoint(early, late);
    (met(middle) ? late : early) = middle;
  }
  return {early, late};
}

class Splitter {
 public:
  Splitter(std::uint64_t samples, std::span<const Taker> takers, const PieceRules& rules)
      : largest_(rules.largest),
        full_(full_piece(rules)),
        unit_(unit_of(rules)),
        units_(samples / unit_),
        rest_(samples % unit_),
        // BatchNorm refuses a piece of one sample, so a rest of one goes with a unit.
        tail_least_(rest_ == 1 && units_ > 0 && !rules.fixed ? 1 : 0) {
    // While no cost is known, any cost gives equal shares.
    const Cost usual = median_cost(takers, rules).value_or(Cost{.per_sample = 1});
    std::uint64_t unclaimed = units_;
    for (const Taker& taker : takers) {
      const std::uint64_t least = taker.on_trial && unclaimed > 0 ? 1 : 0;
      unclaimed -= least;
      bids_.push_back({taker.cost.known() ? taker.cost : usual, std::max(taker.busy, 0.0), least});
    }
  }

  [[nodiscard]] std::vector<std::uint64_t> split() const {
    std::vector<std::uint64_t> shares = level(bids_);
    if (rest_ == 0) return shares;

    std::size_t last = shares.size() - 1;
    while (last > 0 && shares[last] == 0) --last;
    const std::size_t tail = choose_tail(last);
    std::vector<Bid> bids = bids_;
    bids.resize(tail + 1);
    bids.back() = as_tail(bids.back());
    shares = level(bids);
    shares.resize(bids_.size());
    return shares;
  }

 private:
  // A taker, with what it must take.
  struct Bid {
    Cost cost;
    double busy = 0;
    std::uint64_t least = 0;  // units
    std::uint64_t rest = 0;   // samples
  };

  [[nodiscard]] Bid as_tail(const Bid& bid) const {
    return {bid.cost, bid.busy, tail_least_, rest_};
  }

  [[nodiscard]] double finish(const Bid& bid, std::uint64_t units) const {
    const std::uint64_t samples = units * unit_ + bid.rest;
    if (samples == 0) return 0;
    return bid.busy + seconds_for(bid.cost, count_pieces(samples, largest_, full_), samples);
  }

  // The most units that are done by the deadline, but no fewer than must be taken.
  [[nodiscard]] std::uint64_t capacity(const Bid& bid, double deadline) const {
    const double time = std::max(deadline - bid.busy, 0.0);
    const double piece_time = seconds_for(bid.cost, 1, full_);
    const double pieces = std::floor(time / piece_time);
    const double more = std::max(time - pieces * piece_time - bid.cost.fixed, 0.0);
    const double samples = pieces * static_cast<double>(full_) + more / bid.cost.per_sample;
    const auto guess = static_cast<std::uint64_t>(
        std::min(static_cast<double>(units_), samples / static_cast<double>(unit_)));
    // The guess leaves out the rest and rounding, each of which is worth a unit at most.
    std::uint64_t units = std::min(guess + 1, units_);
    while (units > 0 && units + 2 > guess && finish(bid, units) > deadline) --units;
    return std::max(units, bid.least);
  }

  // The samples for each bid.
  [[nodiscard]] std::vector<std::uint64_t> level(std::span<const Bid> bids) const {
    const auto total = [&](double deadline) {
      std::uint64_t units = 0;
      for (const Bid& bid : bids) units += capacity(bid, deadline);
      return units;
    };
    double alone = finish(bids.front(), units_);
    for (const Bid& bid : bids) alone = std::min(alone, finish(bid, units_));
    const auto [early, late] = bisect(alone, [&](double time) { return total(time) > units_; });

    // What fits by `early` is not too much, and those who tie at `late` make up the difference.
    std::uint64_t missing = units_ - total(early);
    std::vector<std::uint64_t> shares;
    shares.reserve(bids.size());
    for (const Bid& bid : bids) {
      const std::uint64_t sure = capacity(bid, early);
      const std::uint64_t more = std::min(missing, std::max(capacity(bid, late), sure) - sure);
      missing -= more;
      shares.push_back((sure + more) * unit_ + bid.rest);
    }
    ensure(missing == 0, "the shares add up to the batch");
    return shares;
  }

  // A taker that can be the tail within the deadline: the first from `preferred` on, if any is.
  [[nodiscard]] std::optional<std::size_t> tail_by(double deadline, std::size_t preferred) const {
    std::optional<std::size_t> found;
    std::uint64_t least = 0;
    std::uint64_t most = 0;
    for (std::size_t i = 0; i < bids_.size(); ++i) {
      if (bids_[i].least > 0) found.reset();  // the tail cannot come before a trial
      const Bid tail = as_tail(bids_[i]);
      const bool can = finish(tail, tail.least) <= deadline && least + tail.least <= units_ &&
                       most + capacity(tail, deadline) >= units_;
      if (can && (!found || *found < preferred)) found = i;
      if (finish(bids_[i], bids_[i].least) > deadline) {
        // Nobody after this trial can be the tail, since it is in time only as the tail itself.
        const auto later = std::span(bids_).subspan(i + 1);
        const auto on_trial = [](const Bid& bid) { return bid.least > 0; };
        return std::any_of(later.begin(), later.end(), on_trial) ? std::nullopt : found;
      }
      least += bids_[i].least;
      most += capacity(bids_[i], deadline);
    }
    return found;
  }

  // `last` is the last taker in use without the rest. Staying near it keeps equal shares equal.
  [[nodiscard]] std::size_t choose_tail(std::size_t last) const {
    double slowest = 0;
    for (const Bid& bid : bids_) slowest = std::max(slowest, finish(as_tail(bid), units_));
    const auto possible = [&](double deadline) { return tail_by(deadline, last).has_value(); };
    const std::optional<std::size_t> tail = tail_by(bisect(slowest, possible).second, last);
    ensure(tail.has_value(), "somebody can take the rest of the batch");
    return *tail;
  }

  std::uint64_t largest_;
  std::uint64_t full_;
  std::uint64_t unit_;
  std::uint64_t units_;
  std::uint64_t rest_;
  std::uint64_t tail_least_;
  std::vector<Bid> bids_;
};

}  // namespace

std::vector<std::uint64_t> cut_pieces(std::uint64_t samples, const PieceRules& rules) {
  if (samples == 0) return {};
  const std::uint64_t unit = unit_of(rules);
  const std::uint64_t units = samples / unit;
  const std::uint64_t count = count_pieces(samples, rules.largest, full_piece(rules));
  std::vector<std::uint64_t> pieces(count, units / count * unit);
  for (std::uint64_t i = 0; i < units % count; ++i) pieces[i] += unit;
  pieces.back() += samples % unit;

  // The multiple is broken anyway, and BatchNorm refuses a piece of one sample.
  if (!rules.fixed && unit > 2 && count > 1 && pieces.back() == 1) {
    --pieces[count - 2];
    ++pieces.back();
  }
  return pieces;
}

double share_seconds(const Cost& cost, std::uint64_t samples, const PieceRules& rules) {
  return seconds_for(cost, count_pieces(samples, rules.largest, full_piece(rules)), samples);
}

std::vector<std::uint64_t> split_batch(std::uint64_t samples, std::span<const Taker> takers,
                                       const PieceRules& rules) {
  if (takers.empty()) return {};
  return Splitter(samples, takers, rules).split();
}

double finish_seconds(std::span<const std::uint64_t> shares, std::span<const Taker> takers,
                      const PieceRules& rules) {
  ensure(shares.size() == takers.size(), "every taker has a share");
  const Cost usual = median_cost(takers, rules).value_or(Cost{});
  double finish = 0;
  for (std::size_t i = 0; i < shares.size(); ++i) {
    if (shares[i] == 0) continue;
    const Cost& cost = takers[i].cost.known() ? takers[i].cost : usual;
    finish = std::max(finish, takers[i].busy + share_seconds(cost, shares[i], rules));
  }
  return finish;
}

}  // namespace shoal::sync
