// Decides what a worker must load to reach the ledger's step.
//
// With the state on the servers that is always the weights that changed. Where each worker runs
// its own optimizer, one that is a step behind applies that step's gradient, and one that is
// further behind needs the whole replica of a worker that is not.
#pragma once

#include <span>

#include "engine/board.h"
#include "engine/office.h"

namespace shoal::engine {

// Fills in the answer's load. False if the peer must wait for a replica.
bool plan_load(const Office& office, const Peer& peer, wire::AnswerT& answer);

// Whether the peer has the ledger's step, or can compute it.
bool is_up_to_date(const Office& office, const Peer& peer);

// Whether the job's state can still be had from a worker other than `except`, or from nowhere else
// than the start.
bool replica_survives(const Office& office, const Peer* except = nullptr);

// A worker whose replica of the ledger's step is on offer. If there is none, asks for one.
Peer* seek_donor(Office& office);

// Keeps waiting workers up to date, so that none falls behind for want of a share.
void lead_followers(Office& office);

// Unlike devices round differently. Marks the workers whose weights differ from the first share's.
void mark_drift(Office& office, std::span<const SealedShare> cover);

}  // namespace shoal::engine
