// Tokens, and files that only their user may read. A job's script counts, since it has the job's
// environment in it. Failures throw shoal::Error.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace shoal::jobs {

std::string random_hex(std::size_t bytes);

inline std::string new_token() { return random_hex(32); }

// Makes its parents too. Refuses a folder that another user made.
void make_private_folder(const std::filesystem::path& path);

// Appears whole or not at all.
void write_private_file(const std::filesystem::path& path, std::string_view text);

}  // namespace shoal::jobs
