#include "cpu/block_unpacker.hpp"

#include <algorithm>
#include <cstdint>

#include "base/arithmetic.hpp"

namespace llmcore::cpu {
namespace {

constexpr std::size_t chunk_elements = 4096;
constexpr std::size_t chunk_groups = max_chunk_blocks;
constexpr std::size_t line_bytes = 64;

/// Whether a block is one group of whole vectors, already stored as a byte per element in order.
bool is_stored_unpacked(const BlockLayout& layout, const ByteMap& map, Isa isa) {
  const Plane& plane = layout.element.low;
  if (map.kind != ByteMap::Kind::identity || layout.groups() != 1 || plane.bits != 8 ||
      plane.base_bits % 8 != 0 || layout.elements % vector_bytes_of(isa) != 0) {
    return false;
  }
  std::int64_t stride = 8;
  for (const Digit& digit : plane.digits) {
    if (digit.radix > 1 && digit.stride_bits != stride) return false;
    stride *= digit.radix;
  }
  return true;
}

}  // namespace

BlockUnpacker::BlockUnpacker(std::size_t block_elements, std::size_t block_bytes, std::size_t groups)
    : block_elements_(block_elements),
      block_bytes_(block_bytes),
      groups_(groups),
      chunk_blocks_(
          std::max<std::size_t>(1, std::min(chunk_elements / block_elements, chunk_groups / groups))) {}

BlockUnpacker::BlockUnpacker(const BlockLayout& layout, const ByteMap& map, Isa isa)
    : BlockUnpacker(layout.elements, layout.block_bytes, layout.groups()) {
  scales_.emplace(layout, isa);
  if (is_stored_unpacked(layout, map, isa)) {
    stored_codes_offset_ = layout.element.low.base_bits / 8;
  } else {
    codes_ = CodeUnpacker::of_elements(layout, isa, map);
  }
  divide_scratch(codes_ ? codes_->output_bytes(chunk_blocks_) : 0, scales_->scratch_bytes(chunk_blocks_));
}

BlockUnpacker::BlockUnpacker(const BlockDecoder& decoder)
    : BlockUnpacker(decoder.elements, decoder.block_bytes, decoder.elements / BlockDecoder::group_elements) {
  decoder_ = decoder;
  divide_scratch(chunk_blocks_ * block_elements_ + line_bytes, 0);
}

void BlockUnpacker::divide_scratch(std::size_t code_bytes, std::size_t scale_scratch_bytes) {
  const std::size_t scale_bytes =
      round_up((chunk_blocks_ * groups_ + slack_floats) * sizeof(float), line_bytes);
  offsets_at_ = scale_bytes;
  codes_at_ = offsets_at_ + scale_bytes;
  scale_scratch_at_ = codes_at_ + round_up(code_bytes, line_bytes);
  scratch_bytes_ = scale_scratch_at_ + round_up(scale_scratch_bytes, line_bytes);
}

Groups BlockUnpacker::unpack(const std::byte* blocks, std::size_t count, std::byte* scratch) const {
  auto* codes = reinterpret_cast<std::uint8_t*>(scratch + codes_at_);
  Groups groups{.codes = codes,
                .stride = group_elements(),
                .length = group_elements(),
                .count = count * groups_,
                .scales = reinterpret_cast<float*>(scratch)};
  if (decoder_.unpack) {
    for (std::size_t block = 0; block < count; ++block) {
      decoder_.unpack(blocks + block * block_bytes_,
                      reinterpret_cast<std::int8_t*>(codes + block * block_elements_),
                      groups.scales + block * groups_);
    }
    return groups;
  }
  if (scales_->has_offsets()) groups.offsets = reinterpret_cast<float*>(scratch + offsets_at_);
  scales_->unpack(blocks, count, scratch + scale_scratch_at_, groups.scales, groups.offsets);
  if (codes_) {
    codes_->unpack(blocks, count, codes);
  } else {
    groups.codes = reinterpret_cast<const std::uint8_t*>(blocks + stored_codes_offset_);
    groups.stride = block_bytes_;
  }
  return groups;
}

}  // namespace llmcore::cpu
