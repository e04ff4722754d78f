#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "io/system/file.hpp"

namespace llmcore {

/// An empty file for use at offsets, which vanishes when it is closed. The default directory is `TMPDIR`, or
/// else the system's.
Descriptor create_scratch_file(std::string directory = {});

/// A growing run of bytes whose start stays in memory and whose rest goes to a temporary file. The file is
/// made when first needed, and vanishes with the process. Several threads may read at once.
class ScratchSpace {
 public:
  /// Keeps up to `memory` bytes, and 64 KiB more. An empty `directory` means the default one.
  ScratchSpace(std::uint64_t memory, std::string directory);

  std::uint64_t size() const { return size_; }
  /// A failure may leave a part of `bytes` appended.
  void append(std::span<const std::byte> bytes);
  /// Requires that the range lies within `size()`.
  void read_at(std::uint64_t offset, std::span<std::byte> out) const;
  /// Drops all after the first `size` bytes, and keeps the room.
  void truncate(std::uint64_t size) noexcept;

 private:
  struct Unmap {
    std::size_t size;
    void operator()(std::byte* start) const noexcept;
  };
  using Block = std::unique_ptr<std::byte[], Unmap>;

  void add_block();
  std::size_t append_to_memory(std::span<const std::byte> bytes);
  std::size_t append_to_tail(std::span<const std::byte> bytes);
  std::size_t read_some(std::uint64_t offset, std::span<std::byte> out) const;
  void write_tail();

  std::uint64_t memory_;
  std::string directory_;
  std::vector<Block> blocks_;
  Descriptor file_;
  std::vector<std::byte> tail_;  ///< The last bytes, on their way to the file.
  std::uint64_t size_ = 0;
};

}  // namespace llmcore
