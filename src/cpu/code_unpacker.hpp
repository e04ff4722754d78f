#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "cpu/code_plan.hpp"
#include "cpu/isa.hpp"
#include "llmcore/quant/block_layout.hpp"

namespace llmcore::cpu {

/// Spreads the codes of stored blocks out to a byte each, with SIMD, for any valid layout. Making one takes
/// microseconds; afterwards it is immutable.
class CodeUnpacker {
 public:
  /// The codes of a block's elements, in order. Unless `map` says otherwise, they are the stored bits.
  static CodeUnpacker of_elements(const BlockLayout& layout, Isa isa, const ByteMap& map = {});

  /// The stored bits of a block's scale codes, then those of its minimum codes. Requires `layout.sub`.
  static CodeUnpacker of_sub_blocks(const BlockLayout& layout, Isa isa);

  /// The distance between the codes of consecutive blocks. For elements it is their number.
  std::size_t pitch() const { return pitch_; }

  /// The size of the buffer for `count` blocks. It includes slack, which `unpack` may overwrite.
  std::size_t output_bytes(std::size_t count) const;

  /// Reads nothing outside the `count` blocks.
  void unpack(const std::byte* blocks, std::size_t count, std::uint8_t* codes) const;

 private:
  class Planner;

  CodeUnpacker(std::size_t block_bytes, std::size_t pitch, Isa isa, const ByteMap& map);

  const CodeKernels* kernels_;
  std::size_t width_;
  std::size_t block_bytes_;
  std::size_t pitch_;
  std::size_t period_blocks_;
  ByteMap map_;
  std::vector<Step> steps_;
  std::vector<Piece> pieces_;
  std::vector<std::uint8_t> controls_;
};

}  // namespace llmcore::cpu
