#include "store/json.h"

namespace shoal::store {
namespace {

// Copying a value recurses into it, so a deep one would overflow the stack.
constexpr int kDeepest = 16;

}  // namespace

Json parse_object(std::string_view text) {
  const auto limit_depth = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth > kDeepest) throw Error("it is nested too deeply");
    return true;
  };
  Json value = Json::parse(text, limit_depth, /*allow_exceptions=*/false);
  if (!value.is_object()) throw Error("it is not a JSON object");
  return value;
}

std::uint64_t to_count(const Json& value) {
  if (!value.is_number_unsigned()) throw Error("{} is not a count", to_text(value));
  return value.get<std::uint64_t>();
}

void read_versioned(const std::filesystem::path& path, unsigned version,
                    const std::function<void(const Json&)>& read) {
  const MappedFile file(path);
  std::uint64_t found = 0;
  try {
    const Json value = parse_object(file.text());
    found = to_count(value.at("version"));
    if (found <= version) return read(value);
  } catch (const std::exception& error) {
    throw Error("{} is damaged: {}", path.string(), error.what());
  }
  throw InputError("{} has format version {}, and this Shoal reads up to {}: upgrade Shoal",
                   path.string(), found, version);
}

}  // namespace shoal::store
