#include "support/files.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/error.hpp"

namespace llmcore::test {

TemporaryFolder::TemporaryFolder() : root_(std::filesystem::temp_directory_path() / "llmcore-test-XXXXXX") {
  if (!::mkdtemp(root_.data())) fail_system(errno, "cannot create a temporary folder");
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(root_, ignored);
}

std::string TemporaryFolder::path(std::string_view name) const { return formatted("{}/{}", root_, name); }

std::string TemporaryFolder::write(std::string_view name, std::string_view contents) const {
  std::ofstream file(path(name), std::ios::binary);
  if (!(file << contents << std::flush)) fail(ErrorCode::io, "cannot write {}", path(name));
  return path(name);
}

std::vector<std::string> TemporaryFolder::names() const {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(root_))
    names.push_back(entry.path().filename());
  std::sort(names.begin(), names.end());
  return names;
}

std::string contents_of(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) fail(ErrorCode::io, "cannot read {}", path);
  std::ostringstream contents;
  contents << file.rdbuf();
  return contents.str();
}

}  // namespace llmcore::test
