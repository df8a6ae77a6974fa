#include "jobs/shell.h"

#include <cctype>
#include <utility>

#include "base/error.h"
#include "jobs/field.h"

namespace shoal::jobs {
namespace {

bool is_among(char c, std::string_view set) { return set.find(c) != std::string_view::npos; }

std::string escaped_word(std::string_view text) {
  std::string word = "$'";
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto c = static_cast<unsigned char>(text[i]);
    if (c == '\n') {
      word += i + 1 < text.size() ? "\\n'\\\n$'" : "\\n";
    } else if (std::iscntrl(c) != 0) {
      word += fmt::format("\\x{:02x}", c);
    } else {
      if (c == '\\' || c == '\'') word += '\\';
      word += text[i];
    }
  }
  return word + '\'';
}

}  // namespace

std::string shell_word(std::string_view text) {
  // As a command's first word, NAME=VALUE would be an assignment.
  if (is_made_of(text, text.starts_with('-') ? "-_./:,=" : "-_./:,")) return std::string(text);
  if (has_control(text) || is_among('\'', text)) return escaped_word(text);
  return fmt::format("'{}'", text);
}

std::string shell_words(const Words& words) {
  Words quoted;
  for (const std::string& word : words) quoted.push_back(shell_word(word));
  return joined(quoted, " ");
}

SplitCommand split_command(std::string_view text) {
  SplitCommand split;
  bool in_word = false;
  const auto word = [&]() -> std::string& {
    if (!std::exchange(in_word, true)) split.words.emplace_back();
    return split.words.back();
  };
  char quote = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    const bool escapes = c == '\\' && i + 1 < text.size() && quote != '\'' &&
                         (quote == 0 || is_among(text[i + 1], "\"\\$`\n"));
    if (escapes) {
      if (text[++i] != '\n') word() += text[i];
    } else if (quote != 0 && c == quote) {
      quote = 0;
    } else if (quote == 0 && is_among(c, "'\"")) {
      quote = c;
      word();
    } else if (quote == 0 && is_among(c, " \t\r\n")) {
      in_word = false;
    } else {
      const bool special = (quote != '\'' && is_among(c, "$`")) ||
                           (quote == 0 && is_among(c, in_word ? "|&;<>*" : "|&;<>*~#"));
      if (special && split.first_special == 0) split.first_special = c;
      word() += c;
    }
  }
  if (quote != 0) throw InputError("a {} is never closed", quote);
  return split;
}

}  // namespace shoal::jobs
