// An extractor for each kind of format.

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "compute/code_reader.hpp"
#include "compute/planar.hpp"
#include "llmcore/quant/format.hpp"
#include "llmcore/quant/walker.hpp"
#include "quant/column_map.hpp"
#include "quant/grid_formats.hpp"

namespace llmcore {
namespace {

std::uint32_t bits_as(ScaleType type, float value) {
  if (type == ScaleType::u8) return static_cast<std::uint32_t>(value);
  if (type == ScaleType::f16) return float_to_f16(value);
  return type == ScaleType::bf16 ? float_to_bf16(value) : std::bit_cast<std::uint32_t>(value);
}

/// Turns a stored number into the narrowest ScaleType that holds all its values.
class ScaleReader {
 public:
  explicit ScaleReader(const NumberLayout& number = numbers::f16, bool is_zero = false)
      : stored_bytes_(number.bytes()) {
    if (stored_bytes_ > 1) {
      type_ = number == numbers::f16    ? ScaleType::f16
              : number == numbers::bf16 ? ScaleType::bf16
                                        : ScaleType::f32;
      return;
    }
    // BF16 has the range of E8M0 and the precision of any other byte.
    for (std::size_t byte = 0; byte < widened_.size(); ++byte) {
      const float value = to_float(number, byte);
      if (detail::is_finite(value) && f16_to_float(float_to_f16(value)) != value) type_ = ScaleType::bf16;
    }
    if (is_zero && number.is_integer() && !number.is_signed()) type_ = ScaleType::u8;
    for (std::size_t byte = 0; byte < widened_.size(); ++byte)
      widened_[byte] = bits_as(type_, to_float(number, byte));
  }

  ScaleType type() const { return type_; }

  void read(const std::byte* first, std::size_t stride, std::size_t count, std::uint32_t* to) const {
    if (stored_bytes_ == 2) return copy<std::uint16_t>(first, stride, count, to);
    if (stored_bytes_ == 4) return copy<std::uint32_t>(first, stride, count, to);
    for (std::size_t i = 0; i < count; ++i) to[i] = widened_[static_cast<std::size_t>(first[i * stride])];
  }

 private:
  template <class Stored>
  static void copy(const std::byte* first, std::size_t stride, std::size_t count, std::uint32_t* to) {
    for (std::size_t i = 0; i < count; ++i) {
      Stored stored{};
      std::memcpy(&stored, first + i * stride, sizeof stored);
      to[i] = stored;
    }
  }

  std::size_t stored_bytes_;
  ScaleType type_ = ScaleType::f16;
  std::array<std::uint32_t, 256> widened_{};
};

/// What makes a signed integer code unsigned, whether it is added to the value or XORed into the bits.
std::uint8_t sign_offset(const Code& code) {
  const bool is_signed = code.number.is_integer() && code.number.is_signed();
  return static_cast<std::uint8_t>(is_signed ? 1U << (code.number.bits() - 1) : 0);
}

/// The elements of a block layout. The subclasses differ in where the scales come from.
class LayoutExtractor : public PlanarExtractor {
 public:
  void extract(const std::byte* stored, std::size_t length, const PlanarRuns& runs) const final {
    if (runs.codes != nullptr) elements_.read(stored, length / layout_.elements, runs.codes);
    extract_scales(stored, length / layout_.elements, runs);
  }

 protected:
  explicit LayoutExtractor(const BlockLayout& layout) : layout_(layout) {
    const std::uint8_t offset = layout.codebook.empty() ? sign_offset(layout.element) : 0;
    elements_ = CodeReader(layout.element, layout.elements, layout.block_bytes, offset);
    format_.code_bits = static_cast<int>(layout.element.number.bits());
    format_.code_flip = offset;
    format_.multiplier = layout.multiplier;
    format_.bias = layout.element.bias + layout.multiplier * offset;
    format_.codebook.assign(layout.codebook.begin(), layout.codebook.end());
    format_.block_length = layout.elements;
    format_.group_length = layout.group_elements();
  }

  virtual void extract_scales(const std::byte* stored, std::size_t blocks, const PlanarRuns& runs) const = 0;

  CodeReader sub_reader(const Code& code) const {
    return {code, layout_.groups(), layout_.block_bytes, sign_offset(code)};
  }

  BlockLayout layout_;

 private:
  CodeReader elements_;
};

/// Layouts whose sub-blocks, if any, have integer codes. Those stay integers.
class IntegerSubExtractor final : public LayoutExtractor {
 public:
  explicit IntegerSubExtractor(const BlockLayout& layout) : LayoutExtractor(layout) {
    if (layout.scale) scale_ = ScaleReader(layout.scale->number);
    format_.scale_type = scale_.type();
    if (layout.min) {
      minimum_ = ScaleReader(layout.min->number, has_zero(layout));
      format_.minimum_is_zero = has_zero(layout);
      format_.minimum_type = minimum_.type();
      format_.min_multiplier = has_zero(layout) ? -1 : static_cast<float>(layout.min_multiplier);
    }
    if (!layout.sub) return;
    sub_scales_ = sub_reader(layout.sub->scale);
    format_.has_sub_scales = true;
    format_.sub_scale_bias = layout.sub->scale.bias + sign_offset(layout.sub->scale);
    if (!layout.sub->min) return;
    sub_minimums_ = sub_reader(*layout.sub->min);
    format_.has_sub_minimums = true;
    format_.sub_minimum_bias = layout.sub->min->bias + sign_offset(*layout.sub->min);
  }

 private:
  void extract_scales(const std::byte* stored, std::size_t blocks, const PlanarRuns& runs) const override {
    if (layout_.scale) {
      scale_.read(stored + layout_.scale->byte_offset, layout_.block_bytes, blocks, runs.scales);
    } else {
      std::fill_n(runs.scales, blocks, bits_as(scale_.type(), 1));
    }
    if (layout_.min)
      minimum_.read(stored + layout_.min->byte_offset, layout_.block_bytes, blocks, runs.minimums);
    if (format_.has_sub_scales) sub_scales_.read(stored, blocks, runs.sub_scales);
    if (format_.has_sub_minimums) sub_minimums_.read(stored, blocks, runs.sub_minimums);
  }

  ScaleReader scale_;
  ScaleReader minimum_;
  CodeReader sub_scales_;
  CodeReader sub_minimums_;
};

/// Layouts with a float among their sub-block codes. Each group becomes a block with its own scale.
class FloatSubExtractor final : public LayoutExtractor {
 public:
  explicit FloatSubExtractor(const BlockLayout& layout)
      : LayoutExtractor(layout), sub_is_all_(!layout.scale && !layout.min) {
    format_.block_length = format_.group_length;
    format_.scale_type = ScaleType::f32;
    if (layout.min) format_.minimum_type = ScaleType::f32;
    if (!sub_is_all_) return;
    sub_scales_ = sub_reader(layout.sub->scale);
    scale_ = ScaleReader(layout.sub->scale.number);
    format_.scale_type = scale_.type();
  }

 private:
  void extract_scales(const std::byte* stored, std::size_t blocks, const PlanarRuns& runs) const override {
    const std::uint32_t groups = layout_.groups();
    if (sub_is_all_) {
      std::vector<std::uint8_t> codes(blocks * groups);
      sub_scales_.read(stored, blocks, codes.data());
      return scale_.read(reinterpret_cast<const std::byte*>(codes.data()), 1, codes.size(), runs.scales);
    }
    for (std::size_t i = 0; i < blocks * groups; ++i) {
      const std::byte* block = stored + i / groups * layout_.block_bytes;
      const auto group = static_cast<std::uint32_t>(i % groups);
      runs.scales[i] = bits_as(ScaleType::f32, group_scale(layout_, block, group));
      if (layout_.min) runs.minimums[i] = bits_as(ScaleType::f32, group_offset(layout_, block, group));
    }
  }

  bool sub_is_all_;  ///< The sub-block's scale has no other number to go with it.
  CodeReader sub_scales_;
  ScaleReader scale_;
};

/// ggml's grids and TQ1_0, whose few distinct values become a codebook.
class GridExtractor final : public PlanarExtractor {
 public:
  explicit GridExtractor(const GridFormat& grid) : grid_(grid) {
    const BlockLayout layout = grid.unpacked_layout();
    format_.code_bits = static_cast<int>(layout.element.number.bits());
    format_.multiplier = layout.multiplier;
    format_.bias = layout.element.bias;
    format_.codebook.assign(layout.codebook.begin(), layout.codebook.end());
    format_.block_length = GridFormat::elements;
    format_.group_length = grid.group_elements;
    format_.has_sub_scales = true;
  }

  void extract(const std::byte* stored, std::size_t length, const PlanarRuns& runs) const override {
    std::array<std::uint8_t, GridFormat::sub_scale_count> sub_scales{};
    std::uint8_t* next_sub_scale = runs.sub_scales;
    for (std::size_t block = 0; block < length / GridFormat::elements; ++block) {
      auto* codes = reinterpret_cast<std::int8_t*>(runs.codes) + block * GridFormat::elements;
      runs.scales[block] = grid_.unpack(stored + block * grid_.decoder.block_bytes, codes, sub_scales.data());
      for (std::size_t i = 0; i < GridFormat::elements; i += grid_.group_elements) {
        *next_sub_scale++ = sub_scales[i / BlockDecoder::group_elements];
      }
    }
  }

 private:
  const GridFormat& grid_;
};

/// A caller's own function, of which nothing is known but that it gives int8 codes and F32 scales.
class DecoderExtractor final : public PlanarExtractor {
 public:
  explicit DecoderExtractor(const BlockDecoder& decoder) : decoder_(decoder) {
    format_.block_length = format_.group_length = BlockDecoder::group_elements;
    format_.scale_type = ScaleType::f32;
    format_.bias = 128;
  }

  void extract(const std::byte* stored, std::size_t length, const PlanarRuns& runs) const override {
    std::array<float, BlockDecoder::max_elements / BlockDecoder::group_elements> scales{};
    const std::size_t groups = decoder_.elements / BlockDecoder::group_elements;
    for (std::size_t block = 0; block < length / decoder_.elements; ++block) {
      auto* codes = reinterpret_cast<std::int8_t*>(runs.codes + block * decoder_.elements);
      decoder_.unpack(stored + block * decoder_.block_bytes, codes, scales.data());
      std::memcpy(runs.scales + block * groups, scales.data(), groups * sizeof(float));
    }
    std::for_each_n(runs.codes, length, [](std::uint8_t& code) { code ^= 128U; });
  }

 private:
  BlockDecoder decoder_;
};

}  // namespace

std::unique_ptr<PlanarExtractor> make_planar_extractor(const Format& format) {
  if (const BlockDecoder* decoder = format.decoder()) {
    if (const GridFormat* grid = find_grid_format(*decoder)) return std::make_unique<GridExtractor>(*grid);
    return std::make_unique<DecoderExtractor>(*decoder);
  }
  if (format.layout() == nullptr) return nullptr;
  const BlockLayout layout = detail::with_integer_elements(*format.layout());
  const std::optional<SubBlocks>& sub = layout.sub;
  if (sub && (!sub->scale.number.is_integer() || (sub->min && !sub->min->number.is_integer()))) {
    return std::make_unique<FloatSubExtractor>(layout);
  }
  return std::make_unique<IntegerSubExtractor>(layout);
}

}  // namespace llmcore
