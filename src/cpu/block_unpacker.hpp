#pragma once

#include <cstddef>
#include <optional>

#include "cpu/code_unpacker.hpp"
#include "cpu/decode_kernels.hpp"
#include "cpu/scale_unpacker.hpp"
#include "llmcore/quant/format.hpp"

namespace llmcore::cpu {

/// Brings blocks of any block format to one form, `Groups`, a chunk at a time so that it stays in the first
/// cache. Decoding and products in place both start here. Immutable.
class BlockUnpacker {
 public:
  BlockUnpacker(const BlockLayout& layout, const ByteMap& map, Isa isa);
  explicit BlockUnpacker(const BlockDecoder& decoder);

  std::size_t block_elements() const { return block_elements_; }
  std::size_t block_bytes() const { return block_bytes_; }
  std::size_t group_elements() const { return block_elements_ / groups_; }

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
  std::size_t chunk_blocks_;

  /// Either this, or the scales' unpacker and one of the two sources of codes.
  BlockDecoder decoder_{};
  std::optional<ScaleUnpacker> scales_;
  std::optional<CodeUnpacker> codes_;
  std::size_t stored_codes_offset_ = 0;

  /// Places in the scratch, which starts with the scales.
  std::size_t offsets_at_ = 0;
  std::size_t codes_at_ = 0;
  std::size_t scale_scratch_at_ = 0;
  std::size_t scratch_bytes_ = 0;
};

}  // namespace llmcore::cpu
