#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "io/system/file.hpp"

namespace llmcore {

/// A file that appears whole or not at all: bytes go to a temporary file beside it, which `commit` renames
/// and the destructor otherwise removes. On Linux that file has no name until then, so not even a killed
/// process leaves it behind. A symbolic link is followed, and a replaced file's permissions are kept.
/// Standard output (`-`), other open descriptors (`/dev/fd/3`), pipes and devices are written directly.
class OutputFile {
 public:
  explicit OutputFile(const std::string& path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  /// Appends. Small writes are gathered.
  void write(std::span<const std::byte> bytes);
  void write(std::string_view text);

  /// A path through which another writer can append, in place of `write`.
  std::string alias() const { return descriptor_.path(); }

  /// Makes the file durable, calls `last_step`, and unless that throws gives the file its name. Nothing may
  /// be written afterwards.
  void commit(const std::function<void()>& last_step = {});

 private:
  void create_temporary();
  void name_temporary(const std::function<bool(const char* name)>& create);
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
