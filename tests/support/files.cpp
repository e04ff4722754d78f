#include "support/files.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>

#include "base/error.hpp"
#include "support/skip.hpp"
#include "support/system.hpp"

namespace llmcore::test {
namespace {

namespace fs = std::filesystem;

/// Files are made and read here without the library, so that the two check each other.
fs::path from_utf8(const std::string& path) { return std::u8string(path.begin(), path.end()); }

std::string to_utf8(const fs::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

}  // namespace

TemporaryFolder::TemporaryFolder() {
  do {
    root_ = to_utf8(fs::temp_directory_path() / formatted("llmcore-test-{:08x}", std::random_device()()));
  } while (!fs::create_directory(from_utf8(root_)));
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(from_utf8(root_), ignored);
}

std::string TemporaryFolder::path(std::string_view name) const { return formatted("{}/{}", root_, name); }

std::string TemporaryFolder::write(std::string_view name, std::string_view contents) const {
  std::ofstream file(from_utf8(path(name)), std::ios::binary);
  if (!(file << contents << std::flush)) fail(ErrorCode::io, "cannot write {}", path(name));
  return path(name);
}

std::vector<std::string> TemporaryFolder::names() const {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(from_utf8(root_)))
    names.push_back(to_utf8(entry.path().filename()));
  std::sort(names.begin(), names.end());
  return names;
}

std::string contents_of(const std::string& path) {
  const std::ifstream file(from_utf8(path), std::ios::binary);
  if (!file) fail(ErrorCode::io, "cannot read {}", path);
  std::ostringstream contents;
  contents << file.rdbuf();
  return contents.str();
}

void link_or_skip(const std::string& target, const std::string& path) {
  if (!try_to_link(target, path)) skip_test("symbolic links cannot be made here");
}

void link_or_copy(const std::string& target, const std::string& path) {
  if (!try_to_link(target, path)) fs::copy(from_utf8(target), from_utf8(path), fs::copy_options::recursive);
}

}  // namespace llmcore::test
