#include "io/system/path.hpp"

#include <filesystem>

#include "io/system/os.hpp"

namespace llmcore {
namespace {

std::filesystem::path parsed(std::string_view path) { return std::u8string(path.begin(), path.end()); }

std::string spelled(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

}  // namespace

std::string parent_of(std::string_view path) { return spelled(parsed(path).parent_path()); }

std::string file_name_of(std::string_view path) { return spelled(parsed(path).filename()); }

std::string path_in(std::string_view folder, std::string_view name) {
  return spelled(parsed(folder) / parsed(name));
}

std::string path_beside(std::string_view path, std::string_view name) {
  return spelled(parsed(path).replace_filename(parsed(name)));
}

std::string normal_path(std::string_view path) { return spelled(parsed(path).lexically_normal()); }

bool stays_inside(std::string_view path) {
  const std::filesystem::path normal = parsed(path).lexically_normal();
  return !normal.empty() && !normal.has_root_path() && *normal.begin() != "..";
}

bool path_exists(const std::string& path) { return os::status_of(path).error == 0; }

bool is_folder(const std::string& path) { return os::status_of(path).kind == os::Status::Kind::folder; }

bool is_regular_file(const std::string& path) { return os::status_of(path).kind == os::Status::Kind::file; }

bool is_same_file(const std::string& a, const std::string& b) {
  const os::Status first = os::status_of(a), second = os::status_of(b);
  return first.error == 0 && second.error == 0 && first.identity == second.identity;
}

void create_folders(const std::string& path) {
  if (path.empty() || is_folder(path)) return;
  if (const std::string parent = parent_of(path); parent != path) create_folders(parent);
  // Another process may have been quicker.
  if (const int error = os::create_folder(path); error != 0 && !is_folder(path))
    os::fail_on_file(error, "create the folder", path);
}

}  // namespace llmcore
