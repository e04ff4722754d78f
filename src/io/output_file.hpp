#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "io/file.hpp"

namespace llmcore {

/// A file that appears whole or not at all: bytes go to a temporary file beside it, which `commit` renames
/// and the destructor otherwise removes. A symbolic link is followed, and a replaced file's permissions are
/// kept. Standard output (`-`), other open descriptors (`/dev/fd/3`), pipes and devices are written directly.
class OutputFile {
 public:
  explicit OutputFile(const std::string& path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  /// Appends. Small writes are gathered.
  void write(std::span<const std::byte> bytes);
  void write(std::string_view text);

  /// Makes the file durable and gives it its name. Nothing may be written afterwards.
  void commit();

 private:
  void create_temporary();
  void write_through(std::span<const std::byte> bytes);

  std::string name_;
  std::string destination_;
  std::string temporary_;
  Descriptor descriptor_;
  std::string pending_;
};

/// Removes the temporary files of uncommitted outputs. For a signal handler that then ends the process.
void remove_unfinished_outputs() noexcept;

}  // namespace llmcore
