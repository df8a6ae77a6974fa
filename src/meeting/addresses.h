// Where a launcher listens, where it finds the store, and what it tells others of itself. Each may
// ask a name server, and throws Error.
#pragma once

#include <string>

#include "meeting/plan.h"

namespace shoal::meeting {

// All of a store's options but etcd's calls.
runtime::StoreOptions store_options(const Plan& plan);

// For Way::Join. `attempt` goes through the addresses of a name that has several.
store::Contact find_store(const Plan& plan, unsigned attempt);

// The IP address at which other members reach this host's. The store was dialled at `dialled`, and
// calls itself `store`.
std::string member_host(const Plan& plan, const std::string& dialled, const std::string& store);

}  // namespace shoal::meeting
