// JSON values as YAML that people can review. Slow to compile, so no other header includes it.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace shoal::jobs {

using Json = nlohmann::ordered_json;

// One document, which begins with "---". Every text reads back as the same text, also in YAML 1.1,
// where a bare `no` is false. Texts must be UTF-8.
std::string to_yaml(const Json& value);

}  // namespace shoal::jobs
