#pragma once

// Reading files. Every failure names the file.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/system/os.hpp"

namespace llmcore {

/// A regular file, read at offsets from any number of threads.
class InputFile {
 public:
  explicit InputFile(const std::string& path);
  /// `name` stands for the path in messages.
  InputFile(Descriptor descriptor, std::string name);

  const std::string& path() const { return path_; }
  /// The size when it was opened.
  std::uint64_t size() const { return size_; }
  int descriptor() const { return descriptor_.get(); }

  /// Fills `out`, or fails with `invalid_data` if the file ends first.
  void read_at(std::uint64_t offset, std::span<std::byte> out) const;

 private:
  std::string path_;
  Descriptor descriptor_;
  std::uint64_t size_ = 0;
};

/// A read-only mapping of a whole file, valid after the file is closed. Pages are read when touched.
class MappedFile {
 public:
  MappedFile() = default;
  explicit MappedFile(const InputFile& file);
  MappedFile(MappedFile&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  MappedFile& operator=(MappedFile other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~MappedFile();

  std::span<const std::byte> bytes() const { return bytes_; }

 private:
  std::span<const std::byte> bytes_;
};

/// What messages call an input: its path, or "standard input" for `-`.
inline std::string input_name(const std::string& path) { return path == "-" ? "standard input" : path; }

/// A file, pipe or terminal, read from start to end.
class InputStream {
 public:
  /// `-` is standard input.
  explicit InputStream(const std::string& path);

  /// The path, or "standard input".
  const std::string& name() const { return name_; }
  /// Known for regular files.
  std::optional<std::uint64_t> size() const { return size_; }

  /// Waits for at least one byte, and returns how many it read: 0 at the end.
  std::size_t read_some(std::span<std::byte> out);
  /// Fills `out` unless the stream ends first, and returns how many bytes it read.
  std::size_t read(std::span<std::byte> out);
  /// The rest of the stream. More than `limit` bytes fail with `limit_exceeded`.
  std::string read_all(std::uint64_t limit);

  /// The same bytes for reading at offsets, if this is a regular file of which nothing has been read.
  std::optional<InputFile> as_file() const;

 private:
  std::string name_;
  Descriptor descriptor_;
  std::optional<std::uint64_t> size_;
};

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

/// The bytes of a file or stream of at most `limit` bytes.
std::string read_file(const std::string& path, std::uint64_t limit);

/// The same for text, which comes back as UTF-8 without a byte-order mark.
std::string read_text_file(const std::string& path, std::uint64_t limit);

/// Writes to a file, or to a pipe as fast as it is read. Returns 0, or the error for `os::fail`.
int write_all(int descriptor, std::span<const std::byte> bytes);
/// The same at an offset in a file.
int write_all_at(int descriptor, std::uint64_t offset, std::span<const std::byte> bytes);

}  // namespace llmcore
