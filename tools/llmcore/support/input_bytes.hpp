#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/system/file.hpp"

namespace llmcore::cli {

/// The bytes of a file, of standard input (`-`) or of a pipe, for reading in any order. A file is read only
/// where it is used. A pipe is read whole, a long one into a temporary file.
class InputBytes {
 public:
  /// `check` sees the first bytes and may refuse them, as a pipe of something else may never end.
  InputBytes(const std::string& path, void (*check)(std::span<const std::byte> start));

  /// The path, or "standard input".
  const std::string& name() const { return name_; }
  /// Whether opening `name()` gives the same bytes again.
  bool can_be_reopened() const { return can_be_reopened_; }

  std::uint64_t size() const { return file_ ? file_->size() : held_.size(); }
  /// The first 64 bytes, or all that there are.
  std::span<const std::byte> start() const { return start_; }
  /// Requires that the range lies within `size()`.
  void read(std::uint64_t offset, std::span<std::byte> out) const;
  /// All of the bytes, valid while this object lives.
  std::span<const std::byte> map();

 private:
  std::string name_;
  bool can_be_reopened_ = false;
  std::vector<std::byte> start_;
  std::optional<InputFile> file_;
  MappedFile mapping_;
  std::vector<std::byte> held_;
};

}  // namespace llmcore::cli
