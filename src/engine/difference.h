// Names, for the user, the first way in which two workers disagree.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "engine/wire.h"

namespace shoal::engine {

// The result reads like "the seed is 1 on worker 2, but 0 in the job", given those two places.
std::optional<std::string> first_difference(std::span<const wire::EntryT> here,
                                            std::string_view here_place,
                                            std::span<const wire::EntryT> there,
                                            std::string_view there_place);

std::optional<std::string> first_difference(const wire::CharterT& here, std::string_view here_place,
                                            const wire::CharterT& there,
                                            std::string_view there_place);

inline std::string on_worker(const wire::MemberInfoT& member) {
  return "on worker " + std::to_string(member.worker);
}

}  // namespace shoal::engine
