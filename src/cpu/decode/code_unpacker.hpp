#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "cpu/decode/code_plan.hpp"
#include "cpu/simd/cache_line.hpp"
#include "cpu/simd/isa.hpp"
#include "llmcore/quant/block_layout.hpp"

namespace llmcore::cpu {

/// Spreads the codes of stored blocks out to a byte each, with SIMD, for any valid layout. Making one takes
/// microseconds; afterwards it is immutable.
class CodeUnpacker {
 public:
  /// The codes of a block's elements, in order. Unless `map` says otherwise, they are the stored bits.
  static CodeUnpacker of_elements(const BlockLayout& layout, Isa isa, const ByteMap& map = {});

  /// Likewise a block's scale codes, then its minimum codes. Requires `layout.sub`.
  static CodeUnpacker of_sub_blocks(const BlockLayout& layout, Isa isa, const ByteMap& map = {});

  /// The distance between the codes of consecutive blocks. For elements it is their number.
  std::size_t pitch() const { return pitch_; }

  /// The size of the buffer for `count` blocks. It includes slack, which `unpack` may overwrite.
  std::size_t output_bytes(std::size_t count) const;

  /// Reads nothing outside the `count` blocks.
  void unpack(const std::byte* blocks, std::size_t count, std::uint8_t* codes) const;

  /// A power of two.
  std::size_t period_blocks() const { return std::size_t{1} << period_shift_; }

 private:
  class Planner;

  CodeUnpacker(std::size_t block_bytes, std::size_t pitch, Isa isa, const ByteMap& map);
  void unpack_padded(const std::byte* blocks, std::size_t count, std::uint8_t* codes) const;

  std::size_t width_;
  std::size_t block_bytes_;
  std::size_t pitch_;
  int period_shift_;
  CodePlan plan_;
  UnpackCodes unpack_ = nullptr;
  /// Shared, so that a copy's plan points at them too.
  std::shared_ptr<const std::vector<CacheLine>> pieces_;
};

}  // namespace llmcore::cpu
