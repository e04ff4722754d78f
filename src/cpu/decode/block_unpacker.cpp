#include "cpu/decode/block_unpacker.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>

#include "base/arithmetic.hpp"
#include "cpu/simd/cache_line.hpp"

namespace llmcore::cpu {
namespace {

constexpr std::size_t chunk_groups = 512;

/// Whether a block is one group of whole vectors, already stored as a byte per element in order.
bool is_stored_unpacked(const BlockLayout& layout, const ByteMap& map, Isa isa) {
  const Plane& plane = layout.element.low;
  if (map.kind != ByteMap::Kind::identity || layout.groups() != 1 || plane.bits != 8 ||
      plane.base_bits % 8 != 0 || layout.elements % (vector_bytes_of(isa) / sizeof(float)) != 0) {
    return false;
  }
  std::int64_t stride = 8;
  for (const Digit& digit : plane.digits) {
    if (digit.radix > 1 && digit.stride_bits != stride) return false;
    stride *= digit.radix;
  }
  return true;
}

/// A power of two, so that a chunk is whole periods wherever it can be.
std::size_t blocks_per_chunk(std::size_t block_elements, std::size_t groups) {
  const std::size_t most = std::min(BlockUnpacker::chunk_elements / block_elements, chunk_groups / groups);
  return std::bit_floor(std::max<std::size_t>(1, most));
}

}  // namespace

BlockUnpacker::BlockUnpacker(std::size_t block_elements, std::size_t block_bytes, std::size_t groups)
    : block_elements_(block_elements),
      block_bytes_(block_bytes),
      groups_(groups),
      group_elements_(block_elements / groups),
      chunk_blocks_(blocks_per_chunk(block_elements, groups)) {}

BlockUnpacker::BlockUnpacker(const BlockLayout& layout, const ByteMap& map, Isa isa)
    : BlockUnpacker(layout.elements, layout.block_bytes, layout.groups()) {
  scales_.emplace(layout, isa);
  codes_ = CodeUnpacker::of_elements(layout, isa, map);
  if (is_stored_unpacked(layout, map, isa)) stored_codes_offset_ = layout.element.low.base_bits / 8;
  divide_scratch(codes_->output_bytes(chunk_blocks_), scales_->scratch_bytes(chunk_blocks_));
}

BlockUnpacker::BlockUnpacker(const BlockDecoder& decoder)
    : BlockUnpacker(decoder.elements, decoder.block_bytes, decoder.elements / BlockDecoder::group_elements) {
  decoder_ = decoder;
  divide_scratch(chunk_blocks_ * block_elements_ + cache_line, 0);
}

void BlockUnpacker::divide_scratch(std::size_t code_bytes, std::size_t scale_scratch_bytes) {
  const std::size_t scale_bytes =
      round_up((chunk_blocks_ * groups_ + slack_floats) * sizeof(float), cache_line);
  offsets_at_ = scale_bytes;
  codes_at_ = offsets_at_ + scale_bytes;
  scale_scratch_at_ = codes_at_ + round_up(code_bytes, cache_line);
  scratch_bytes_ = scale_scratch_at_ + round_up(scale_scratch_bytes, cache_line);
}

Groups BlockUnpacker::unpack(const std::byte* blocks, std::size_t count, std::byte* scratch) const {
  auto* codes = reinterpret_cast<std::uint8_t*>(scratch + codes_at_);
  if (decoder_.unpack) {
    auto* scales = reinterpret_cast<float*>(scratch);
    for (std::size_t block = 0; block < count; ++block) {
      decoder_.unpack(blocks + block * block_bytes_,
                      reinterpret_cast<std::int8_t*>(codes + block * block_elements_),
                      scales + block * groups_);
    }
    return {codes, group_elements_, group_elements_, count * groups_, scales};
  }
  Groups groups{
      .length = group_elements_,
      .count = count * groups_,
      .scales = reinterpret_cast<float*>(scratch),
      .offsets = scales_->has_offsets() ? reinterpret_cast<float*>(scratch + offsets_at_) : nullptr};
  scales_->unpack(blocks, count, scratch + scale_scratch_at_, groups.scales, groups.offsets);
  if (stored_codes_offset_) {
    groups.codes = reinterpret_cast<const std::uint8_t*>(blocks + *stored_codes_offset_);
    groups.stride = block_bytes_;
  } else {
    codes_->unpack(blocks, count, codes);
    groups.codes = codes;
    groups.stride = group_elements_;
  }
  return groups;
}

}  // namespace llmcore::cpu
