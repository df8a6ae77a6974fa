// LibYAML, because yaml-cpp lets a quote that is never closed swallow the rest of a file.
#include "jobs/yaml_tree.h"

#include <yaml.h>

#include <algorithm>
#include <map>
#include <new>

#include "base/error.h"

namespace shoal::jobs {
namespace {

constexpr int kDeepest = 8;
// A node weighs its text and a little more. Only aliases can make a job file this heavy.
constexpr std::size_t kNodeWeight = 16;
constexpr std::size_t kHeaviest = std::size_t{2} << 20;

std::string text_at(const yaml_char_t* text) {
  return text == nullptr ? "" : reinterpret_cast<const char*>(text);
}

class TreeReader {
 public:
  TreeReader(std::string_view text, const std::string& file) : text_(text), file_(file) {
    if (yaml_parser_initialize(&parser_) == 0) throw std::bad_alloc();
    const char* const first = text.empty() ? "" : text.data();
    yaml_parser_set_input_string(&parser_, reinterpret_cast<const unsigned char*>(first),
                                 text.size());
  }
  TreeReader(const TreeReader&) = delete;
  TreeReader& operator=(const TreeReader&) = delete;
  ~TreeReader() {
    yaml_event_delete(&event_);
    yaml_parser_delete(&parser_);
  }

  YamlNode read() {
    advance();
    YamlNode root;
    while (advance() == YAML_DOCUMENT_START_EVENT) {
      advance();
      YamlNode document = read_node(0);
      advance();
      if (document.kind == YamlNode::Kind::Nothing) continue;  // a stray "---"
      if (root.kind != YamlNode::Kind::Nothing) {
        refuse(document.line, "a second document begins here, and a file holds one job");
      }
      root = std::move(document);
    }
    return root;
  }

 private:
  struct Anchored {
    YamlNode node;
    std::size_t weight;
    int height;
  };

  [[noreturn]] void refuse(std::size_t line, const std::string& problem) const {
    throw InputError("{}:{}: {}", file_, line, problem);
  }

  [[nodiscard]] std::size_t line_at(std::size_t offset) const {
    return 1 + std::ranges::count(text_.substr(0, offset), '\n');
  }

  [[noreturn]] void refuse_syntax() const {
    if (parser_.error == YAML_MEMORY_ERROR) throw std::bad_alloc();
    if (parser_.error == YAML_READER_ERROR) {
      refuse(line_at(parser_.problem_offset),
             fmt::format("this is not UTF-8 text: {}", parser_.problem));
    }
    std::string problem = fmt::format("this is not valid YAML: {}", parser_.problem);
    if (parser_.context != nullptr) {
      problem += fmt::format(", {} from line {}", parser_.context, parser_.context_mark.line + 1);
    }
    // Two causes that an editor does not show.
    if (text_.find("\n\t") != std::string_view::npos) problem += ". Indent with spaces, not tabs";
    if (const std::size_t at = text_.find("\u00a0"); at != std::string_view::npos) {
      problem += fmt::format(". Line {} has a no-break space", line_at(at));
    }
    refuse(parser_.problem_mark.line + 1, problem);
  }

  yaml_event_type_t advance() {
    yaml_event_delete(&event_);
    if (yaml_parser_parse(&parser_, &event_) == 0) refuse_syntax();
    return event_.type;
  }

  void charge(std::size_t line, std::size_t weight, int depth) {
    weight_ += weight;
    if (weight_ > kHeaviest) refuse(line, "aliases make the file too large");
    if (depth > kDeepest) refuse(line, "this is nested too deeply");
  }

  static int height_of(const YamlNode& node) {
    int height = 0;
    for (const YamlNode& item : node.items) height = std::max(height, 1 + height_of(item));
    return height;
  }

  YamlNode read_alias(std::size_t line, int depth) {
    const std::string name = text_at(event_.data.alias.anchor);
    const auto found = anchors_.find(name);
    if (found == anchors_.end()) {
      refuse(line, fmt::format("nothing above is marked &{}. Quote text that begins with *",
                               excerpt(name)));
    }
    charge(line, found->second.weight, depth + found->second.height);
    YamlNode copy = found->second.node;
    copy.line = line;
    return copy;
  }

  // Begins at the current event, and ends at the node's last.
  YamlNode read_node(int depth) {
    YamlNode node{.line = event_.start_mark.line + 1};
    if (event_.type == YAML_ALIAS_EVENT) return read_alias(node.line, depth);

    const std::size_t weight_before = weight_;
    charge(node.line, kNodeWeight, depth);
    const auto marks_of = [&](const auto& start) {
      if (start.tag != nullptr && text_at(start.tag) != YAML_STR_TAG) {
        refuse(node.line, "tags mean nothing in a job file. Quote text that begins with !");
      }
      return text_at(start.anchor);
    };
    std::string anchor;
    if (event_.type == YAML_SCALAR_EVENT) {
      anchor = marks_of(event_.data.scalar);
      read_scalar(node);
    } else if (event_.type == YAML_SEQUENCE_START_EVENT) {
      anchor = marks_of(event_.data.sequence_start);
      node.kind = YamlNode::Kind::List;
      while (advance() != YAML_SEQUENCE_END_EVENT) node.items.push_back(read_node(depth + 1));
    } else {
      anchor = marks_of(event_.data.mapping_start);
      read_map(node, depth);
    }
    if (!anchor.empty()) anchors_[anchor] = {node, weight_ - weight_before, height_of(node)};
    return node;
  }

  void read_scalar(YamlNode& node) {
    const auto& scalar = event_.data.scalar;
    charge(node.line, scalar.length, 0);
    node.text.assign(reinterpret_cast<const char*>(scalar.value), scalar.length);
    if (node.text.find('\0') != std::string::npos) refuse(node.line, "text cannot hold a NUL");
    const bool nothing = scalar.plain_implicit != 0 &&
                         (node.text.empty() || node.text == "~" || node.text == "null");
    node.kind = nothing ? YamlNode::Kind::Nothing : YamlNode::Kind::Text;
  }

  void read_map(YamlNode& node, int depth) {
    node.kind = YamlNode::Kind::Map;
    std::map<std::string, std::size_t> lines;
    while (advance() != YAML_MAPPING_END_EVENT) {
      YamlNode key = read_node(depth + 1);
      if (key.kind != YamlNode::Kind::Text) refuse(key.line, "a key must be a word");
      if (const auto [first, is_new] = lines.emplace(key.text, key.line); !is_new) {
        refuse(key.line,
               fmt::format("'{}' is already on line {}", excerpt(key.text), first->second));
      }
      advance();
      YamlNode& value = node.items.emplace_back(read_node(depth + 1));
      value.key = std::move(key.text);
      value.line = key.line;
    }
  }

  std::string_view text_;
  const std::string& file_;
  yaml_parser_t parser_{};
  yaml_event_t event_{};
  std::map<std::string, Anchored> anchors_;
  std::size_t weight_ = 0;
};

}  // namespace

YamlNode parse_yaml(std::string_view text, const std::string& file) {
  return TreeReader(text, file).read();
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t kLongest = 60;
  std::string shown;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool continues_a_letter = (byte & 0xc0) == 0x80;
    if (shown.size() >= kLongest && !continues_a_letter) return shown + "...";
    shown += byte < 0x20 || byte == 0x7f ? fmt::format("\\x{:02x}", byte) : std::string(1, c);
  }
  return shown;
}

}  // namespace shoal::jobs
