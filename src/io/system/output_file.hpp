#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "io/system/file.hpp"

namespace llmcore {

/// A file that appears whole or not at all: bytes go to a temporary file beside it, which `commit` renames
/// and the destructor otherwise removes. On Linux that file has no name until then, and on Windows it is
/// marked for removal, so not even a killed process leaves it behind. A symbolic link is followed, and a
/// replaced file's permissions are kept.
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

  /// Makes the file durable, calls `last_step`, and unless that throws gives the file its name. Nothing may
  /// be written afterwards.
  void commit(const std::function<void()>& last_step = {});

 private:
  void name_temporary();
  void forget_temporary() noexcept;
  void write_through(std::span<const std::byte> bytes);

  std::string name_;
  std::string destination_;
  std::string temporary_;
  Descriptor descriptor_;
  std::string pending_;
};

/// Removes the temporary file of the latest output, unless it is committed. For the signal handler of a
/// program that writes one at a time.
void remove_unfinished_output() noexcept;

}  // namespace llmcore
