#include "jobs/yaml_writer.h"

#include <yaml.h>

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "jobs/field.h"

namespace shoal::jobs {
namespace {

yaml_scalar_style_t style_for(const std::string& text) {
  static const Words kNotText{"y", "n", "yes", "no", "on", "off", "true", "false", "null"};
  const bool begins_a_word =
      std::isalpha(static_cast<unsigned char>(text[0])) != 0 || text[0] == '/';
  if (begins_a_word && is_made_of(text, "-_./") &&
      std::ranges::count(kNotText, lower_case(text)) == 0) {
    return YAML_PLAIN_SCALAR_STYLE;
  }
  // Beyond ASCII there are other line breaks, which a block would turn into \n.
  const auto is_safe = [](char c) { return c == '\n' || (c >= ' ' && c <= '~'); };
  return text.ends_with('\n') && std::ranges::all_of(text, is_safe)
             ? YAML_LITERAL_SCALAR_STYLE
             : YAML_DOUBLE_QUOTED_SCALAR_STYLE;
}

int add_scalar(yaml_document_t& document, const std::string& text, yaml_scalar_style_t style) {
  const int node = yaml_document_add_scalar(&document, nullptr,
                                            reinterpret_cast<const yaml_char_t*>(text.data()),
                                            static_cast<int>(text.size()), style);
  ensure(node != 0, "a manifest's text is UTF-8");
  return node;
}

int add_value(yaml_document_t& document, const Json& value) {
  if (value.is_string()) return add_scalar(document, value, style_for(value));
  if (value.is_primitive()) return add_scalar(document, value.dump(), YAML_PLAIN_SCALAR_STYLE);
  if (value.is_array()) {
    const int list = yaml_document_add_sequence(&document, nullptr, YAML_BLOCK_SEQUENCE_STYLE);
    for (const Json& item : value) {
      yaml_document_append_sequence_item(&document, list, add_value(document, item));
    }
    return list;
  }
  const int map = yaml_document_add_mapping(&document, nullptr, YAML_BLOCK_MAPPING_STYLE);
  for (const auto& entry : value.items()) {
    const int key = add_scalar(document, entry.key(), style_for(entry.key()));
    yaml_document_append_mapping_pair(&document, map, key, add_value(document, entry.value()));
  }
  return map;
}

int append_output(void* text, unsigned char* bytes, std::size_t size) {
  static_cast<std::string*>(text)->append(reinterpret_cast<const char*>(bytes), size);
  return 1;
}

}  // namespace

std::string to_yaml(const Json& value) {
  yaml_document_t document;
  yaml_document_initialize(&document, nullptr, nullptr, nullptr, /*start_implicit=*/0,
                           /*end_implicit=*/1);
  add_value(document, value);

  std::string text;
  yaml_emitter_t emitter;
  yaml_emitter_initialize(&emitter);
  yaml_emitter_set_output(&emitter, append_output, &text);
  yaml_emitter_set_width(&emitter, -1);
  const bool written = yaml_emitter_dump(&emitter, &document) != 0 &&  // which frees the document
                       yaml_emitter_close(&emitter) != 0;
  yaml_emitter_delete(&emitter);
  ensure(written, "a manifest can be written");
  return text;
}

}  // namespace shoal::jobs
