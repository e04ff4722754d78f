#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/system/file.hpp"

namespace llmcore {

/// The bytes of a file, of a pipe or of the caller's memory, for reading in any order from any number of
/// threads. A file is read only where it is used. A pipe is read whole, a long one into a temporary file.
class InputBytes {
 public:
  explicit InputBytes(InputFile file);
  /// Borrows `bytes`.
  InputBytes(std::span<const std::byte> bytes, std::string name);
  /// `-` is standard input. `check` sees the first bytes and may refuse them, as a pipe of something else may
  /// never end.
  InputBytes(const std::string& path, const std::function<void(std::span<const std::byte> start)>& check);

  /// For messages: the path, or such as "standard input".
  const std::string& name() const { return name_; }
  /// Whether opening `name()` gives the same bytes again.
  bool can_be_reopened() const { return can_be_reopened_; }

  std::uint64_t size() const { return file_ ? file_->size() : memory_.size(); }
  /// Enough of the first bytes to tell the kind of file, or all that there are.
  std::vector<std::byte> start() const;
  /// Requires that the range lies within `size()`.
  void read(std::uint64_t offset, std::span<std::byte> out) const;
  /// All of the bytes, valid while this object lives. A file is mapped on first use.
  std::span<const std::byte> map() const;

  /// Reads from `offset` within a `tensor` of this file, and refuses a range that leaves it.
  void read_part(const auto& tensor, std::uint64_t offset, std::span<std::byte> out) const {
    require_within(tensor.name, tensor.size, offset, out.size());
    read(tensor.offset + offset, out);
  }

 private:
  static void require_within(std::string_view name, std::uint64_t size, std::uint64_t offset,
                             std::size_t count);

  std::string name_;
  bool can_be_reopened_ = false;
  std::optional<InputFile> file_;
  std::vector<std::byte> piped_;
  std::span<const std::byte> memory_;
  mutable std::mutex mapping_mutex_;
  mutable MappedFile mapping_;
};

}  // namespace llmcore
