// From a step's sealed shares, the freshest first, to the ledger that commits it. Pure.
#pragma once

#include <span>
#include <vector>

#include "engine/board.h"
#include "engine/buffers.h"
#include "engine/wire.h"

namespace shoal::engine {

// What a share counts for in means that are not gradients, which a weight of 0 must not void.
double importance(const SealedShare& share);

// The parameters that have a gradient in any of the shares, in order.
std::vector<std::uint32_t> touched_by(std::span<const SealedShare> cover);

// The factor of each of the lead's shares in the step's mean gradient, and of each lap's mean.
std::vector<wire::Addend> addends_of(std::span<const SealedShare> cover,
                                     std::span<const Peer> peers);
std::vector<wire::Addend> folds_of(std::span<const SealedShare> cover);

// In the order of their samples.
std::vector<wire::AppliedShareT> applied_shares(std::span<const SealedShare> cover,
                                                std::span<const Peer> peers);

// Takes the noise of compression out of `norms`, so that it does not count towards clipping, and
// notes in the ledger what part of each parameter's squares is left, for Adam's second moment.
void discount_noise(const Layout& layout, std::span<wire::ChunkNorm> norms, wire::LedgerT& ledger);

// Moves the ledger on by one step, all but its place in the epoch. `norms` are in chunk order, so
// that their sum does not depend on who holds what. `kept_buffers` are those that the shares did
// not bring, merged. `batch` is how many samples the plain script's step has.
void record_step(const wire::CharterT& charter, std::span<const SealedShare> cover,
                 std::uint64_t batch, std::span<const wire::ChunkNorm> norms,
                 WeighedBuffers kept_buffers, wire::LedgerT& ledger);

// Sets these metrics, and keeps the others.
void update_metrics(std::span<const wire::MetricT> newer, std::vector<wire::MetricT>& metrics);

}  // namespace shoal::engine
