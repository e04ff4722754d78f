#pragma once

#include <cstring>
#include <string>
#include <string_view>
#include <vector>

namespace llmcore::test {

/// A fresh folder, removed with its contents at the end of the test.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  std::string path(std::string_view name = "") const;
  /// Creates a file and returns its path.
  std::string write(std::string_view name, std::string_view contents) const;
  /// The names in the folder, sorted.
  std::vector<std::string> names() const;

 private:
  std::string root_;
};

std::string contents_of(const std::string& path);

/// Makes `path` a symbolic link, or skips the test where there are none.
void link_or_skip(const std::string& target, const std::string& path);
/// The same for a file or folder that a copy can stand in for.
void link_or_copy(const std::string& target, const std::string& path);

/// Little-endian bytes as an array of `T`.
template <typename T>
std::vector<T> values_in(std::string_view bytes) {
  std::vector<T> values(bytes.size() / sizeof(T));
  if (!values.empty()) std::memcpy(values.data(), bytes.data(), values.size() * sizeof(T));
  return values;
}

/// The bytes of an array.
template <typename T>
std::string raw_bytes(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

}  // namespace llmcore::test
