#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/system/output_file.hpp"
#include "llmcore/io/gguf.hpp"

namespace llmcore::cli {

/// Writes a GGUF file of version 3 as ggml wants it: the tensors in order, each padded to the alignment.
/// Add the keys and the tensors, then write the tensors' bytes in that order, in pieces of any size, then
/// commit.
class GgufWriter {
 public:
  /// Unless `alignment` is the default, the caller adds the key that states it.
  GgufWriter(const std::string& path, std::uint32_t alignment) : file_(path), alignment_(alignment) {}

  void add_key(const GgufValue& value);
  void add_key(std::string_view key, std::uint32_t value);
  void add_key(std::string_view key, std::string_view text);
  void add_tensor(std::string_view name, std::span<const std::uint64_t> extents, std::uint32_t type,
                  std::uint64_t size);

  void write(std::span<const std::byte> bytes);
  /// As `OutputFile::commit`.
  void commit(const std::function<void()>& last_step = {});

 private:
  void start_data();
  std::uint64_t padding_after(std::uint64_t length) const {
    return (alignment_ - length % alignment_) % alignment_;
  }
  void pad(std::uint64_t length);

  OutputFile file_;
  std::uint32_t alignment_;
  std::uint64_t key_count_ = 0;
  std::string keys_;
  std::string records_;
  std::vector<std::uint64_t> sizes_;
  std::uint64_t data_size_ = 0;
  bool started_ = false;
  /// The tensor being written, and how much of it is done.
  std::size_t current_ = 0;
  std::uint64_t written_ = 0;
};

}  // namespace llmcore::cli
