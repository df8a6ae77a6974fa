#include "sched/spot/memory.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

template <class Value>
struct nlohmann::adl_serializer<std::optional<Value>> {
  static void to_json(json& text, const std::optional<Value>& value) {
    text = value ? json(*value) : json();
  }
  static void from_json(const json& text, std::optional<Value>& value) {
    value = text.is_null() ? std::nullopt : std::optional(text.get<Value>());
  }
};

namespace shoal::spot {

// These names are the format, so a field that is renamed needs a migration.
NLOHMANN_JSON_SERIALIZE_ENUM(Role, {{Role::Worker, "worker"}, {Role::Head, "head"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Purchase,
                             {{Purchase::Spot, "spot"}, {Purchase::OnDemand, "on-demand"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Placement,
                             {{Placement::Spread, "spread"}, {Placement::Anchored, "anchored"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Node::State, {{Node::State::Starting, "starting"},
                                           {Node::State::Working, "working"},
                                           {Node::State::Warned, "warned"},
                                           {Node::State::Broken, "broken"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Progress::State, {{Progress::State::Live, "live"},
                                               {Progress::State::Stopped, "stopped"},
                                               {Progress::State::Finished, "finished"},
                                               {Progress::State::Failed, "failed"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Ending::Kind, {{Ending::Kind::Failed, "failed"},
                                            {Ending::Kind::Finished, "finished"},
                                            {Ending::Kind::Cancelled, "cancelled"},
                                            {Ending::Kind::OutOfBudget, "out_of_budget"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Pool, region, zone, type)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Setup, head, placement, redundancy, sync, snapshot_every)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Mix, spot, on_demand, total)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Progress, generation, at, steps, saved_steps, state, reason)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Launch, serial, role, pool, purchase, count, generation, setup)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Ending, kind, reason)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Known, role, pool, purchase, generation, launched, state,
                                   dismissed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Supply, node_seconds, losses, watched, level_seconds, short_at,
                                   level, retry_at)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Experience, supplies, losses, bursts, unwarned, startups,
                                   started, steps_seen, steps_modelled)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Generation, number, setup, pool, mix, most_redundancy, has_head,
                                   rescues, stopping)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Memory, began, seen_at, spent, nodes, progress, furthest,
                                   advanced_at, broken, experience, serial, asked, generations,
                                   current, next, moves, ending, stop_by, ended)

std::string to_text(const Memory& memory) {
  nlohmann::json text = memory;
  text["version"] = Memory::kVersion;
  return text.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

Memory memory_from(std::string_view text) {
  try {
    const auto saved = nlohmann::json::parse(text);
    const int version = saved.at("version");
    if (version > Memory::kVersion) {
      throw InputError(
          "the controller's state has version {}, and this Shoal reads up to {}: upgrade Shoal",
          version, Memory::kVersion);
    }
    if (version < 1) throw InputError("the controller's state is damaged: version {}", version);
    return saved.get<Memory>();
  } catch (const nlohmann::json::exception& problem) {
    throw InputError("the controller's state is damaged: {}", problem.what());
  }
}

}  // namespace shoal::spot
