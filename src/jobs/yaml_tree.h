// YAML as a small tree that remembers its lines. Every scalar stays text, so `1.10` and `no` mean
// whatever their key takes them to mean.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace shoal::jobs {

struct YamlNode {
  enum class Kind : std::uint8_t { Nothing, Text, List, Map };

  Kind kind = Kind::Nothing;
  std::size_t line = 1;  // of its key, if it has one
  std::string key;
  std::string text;
  std::vector<YamlNode> items;
};

// Reads one document, with its aliases copied out. Refuses keys that repeat, tags, deep nesting
// and aliases that multiply. Throws InputError, beginning "FILE:LINE: ".
YamlNode parse_yaml(std::string_view text, const std::string& file);

// For a message: shortened, with what a terminal would act on spelt out.
std::string excerpt(std::string_view text);

}  // namespace shoal::jobs
