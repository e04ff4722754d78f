#pragma once

#include <cstddef>
#include <optional>

#include "cpu/decode/code_unpacker.hpp"
#include "cpu/decode/kernels.hpp"
#include "cpu/decode/scale_unpacker.hpp"
#include "llmcore/quant/format.hpp"

namespace llmcore::cpu {

/// Brings blocks of any block format to one form, `Groups`, a chunk at a time so that it stays in the first
/// cache. Immutable.
class BlockUnpacker {
 public:
  /// No chunk has more elements, unless it is a single block.
  static constexpr std::size_t chunk_elements = 4096;

  BlockUnpacker(const BlockLayout& layout, const ByteMap& map, Isa isa);
  explicit BlockUnpacker(const BlockDecoder& decoder);

  std::size_t block_elements() const { return block_elements_; }
  std::size_t block_bytes() const { return block_bytes_; }

  /// The most blocks for one call.
  std::size_t chunk_blocks() const { return chunk_blocks_; }

  /// A multiple of 64.
  std::size_t scratch_bytes() const { return scratch_bytes_; }

  /// The result lies in `scratch`, which is aligned to 64 bytes, or partly in the blocks themselves.
  Groups unpack(const std::byte* blocks, std::size_t count, std::byte* scratch) const;

 private:
  BlockUnpacker(std::size_t block_elements, std::size_t block_bytes, std::size_t groups);
  void divide_scratch(std::size_t code_bytes, std::size_t scale_scratch_bytes);

  std::size_t block_elements_;
  std::size_t block_bytes_;
  std::size_t groups_;
  std::size_t group_elements_;
  std::size_t chunk_blocks_;

  /// Either this, or the two unpackers.
  BlockDecoder decoder_{};
  std::optional<ScaleUnpacker> scales_;
  std::optional<CodeUnpacker> codes_;
  /// Set if a block's codes need no unpacking.
  std::optional<std::size_t> stored_codes_offset_;

  /// Places in the scratch, which starts with the scales.
  std::size_t offsets_at_ = 0;
  std::size_t codes_at_ = 0;
  std::size_t scale_scratch_at_ = 0;
  std::size_t scratch_bytes_ = 0;
};

}  // namespace llmcore::cpu
