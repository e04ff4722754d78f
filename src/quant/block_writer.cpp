#include "quant/block_writer.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/error.hpp"
#include "llmcore/quant/walker.hpp"

namespace llmcore {

BlockBits::BlockBits(const BlockLayout& layout) {
  for (const BlockPart::Role role : {BlockPart::Role::scale, BlockPart::Role::min}) (*this)[role].resize(1);
  for (const BlockPart::Role role : {BlockPart::Role::sub_scale, BlockPart::Role::sub_min})
    (*this)[role].resize(layout.groups());
  (*this)[BlockPart::Role::element].resize(layout.elements);
}

BlockWriter::BlockWriter(const BlockLayout& layout)
    : layout_(layout), sums_(code_sums_of(layout)), parts_(parts_of(layout)) {
  // For each bit, the number of the part that has it, from 1.
  std::vector<std::uint8_t> owners(std::size_t{8} * layout.block_bytes);
  for (std::size_t index = 0; index < parts_.size(); ++index) {
    const BlockPart& part = parts_[index];
    PlaneCursor cursor(part.plane);
    for (std::uint32_t item = 0; item < part.items; ++item, cursor.advance()) {
      addresses_.push_back(cursor.address());
      for (std::uint32_t bit = cursor.address(); bit < cursor.address() + part.plane.bits; ++bit) {
        if (owners[bit] != 0) {
          fail(ErrorCode::unsupported, "the layout can be read but not written: {} and {} overlap at bit {}",
               parts_[owners[bit] - 1].name, part.name, bit);
        }
        owners[bit] = static_cast<std::uint8_t>(index + 1);
      }
    }
  }
}

void BlockWriter::fill_sums(std::byte* block) const {
  if (!sums_) return;
  const auto* code = reinterpret_cast<const std::int8_t*>(block + layout_.element.low.base_bits / 8);
  const std::size_t length = layout_.elements / sums_->count;
  for (std::size_t i = 0; i < sums_->count; ++i, code += length) {
    int sum = 0;
    // Compilers vectorise runs of a fixed length.
    for (std::size_t run = 0; run < length; run += 16) sum += std::accumulate(code + run, code + run + 16, 0);
    auto bits = static_cast<std::uint16_t>(sum);
    if (!sums_->field.number.is_integer()) {
      const float scaled = detail::read_field(*layout_.scale, block) * static_cast<float>(sum);
      bits = float_to_f16(scaled);
      if (!detail::is_finite(f16_to_float(bits)))
        fail(ErrorCode::invalid_argument, "the block's scaled sum {:g} does not fit F16", scaled);
    }
    std::memcpy(block + sums_->field.byte_offset + i * sizeof(bits), &bits, sizeof(bits));
  }
}

void BlockWriter::write(const BlockBits& bits, std::byte* block) const {
  std::fill_n(block, layout_.block_bytes, std::byte{0});
  const std::uint32_t* address = addresses_.data();
  for (const BlockPart& part : parts_) {
    const std::uint64_t mask = (std::uint64_t{1} << part.plane.bits) - 1;
    const std::uint32_t shift = part.shift;
    for (const std::uint32_t number : bits[part.role]) {
      std::uint64_t rest = (number >> shift & mask) << *address % 8;
      std::byte* byte = block + *address++ / 8;
      *byte |= static_cast<std::byte>(rest);
      while ((rest >>= 8) != 0) *++byte |= static_cast<std::byte>(rest);
    }
  }
  fill_sums(block);
}

}  // namespace llmcore
