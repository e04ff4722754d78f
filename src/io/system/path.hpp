#pragma once

// Paths as strings. On Windows, `std::filesystem` may read a string in the code page, and stops at 260
// characters.

#include <optional>
#include <string>
#include <string_view>

namespace llmcore {

/// `path` without its last part: empty for a bare name.
std::string parent_of(std::string_view path);
/// The last part: empty after a final separator.
std::string file_name_of(std::string_view path);
/// `name` within `folder`, which may be empty.
std::string path_in(std::string_view folder, std::string_view name);
/// The path of `name` in the folder of the file `path`.
std::string path_beside(std::string_view path, std::string_view name);
/// `path` without any `.` and `..` that its text allows to drop.
std::string normal_path(std::string_view path);
/// Whether `path`, by its text, names something within the folder that it starts from.
bool stays_inside(std::string_view path);

/// These follow links, and are false if the system will not say.
bool path_exists(const std::string& path);
bool is_folder(const std::string& path);
bool is_regular_file(const std::string& path);
/// Whether both paths exist and lead to one file.
bool is_same_file(const std::string& a, const std::string& b);

/// Creates a folder and those above it, unless they exist.
void create_folders(const std::string& path);

}  // namespace llmcore
