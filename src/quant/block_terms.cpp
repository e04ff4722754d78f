#include "quant/block_terms.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

namespace llmcore {

BlockTerms::BlockTerms(const CompositeView& view, std::vector<std::size_t> columns)
    : view_(view), columns_(std::move(columns)), scales_(plan_term(view.scales)) {
  if (view.outer_scales) outer_scales_ = plan_term(*view.outer_scales);
  if (const auto& offsets = view.zeros ? view.zeros : view.minimums) offsets_ = plan_term(*offsets);
}

void BlockTerms::read(Range rows, const NumberLayout& scale_number, const NumberLayout& offset_number,
                      Band& terms) const {
  scale_number == numbers::f32 ? read_scales(rows, terms) : read_bits(scales_, rows, terms.scales);
  if (offsets_.blocks.empty()) return;
  offset_number == numbers::f32 ? read_values(offsets_, rows, terms.offsets)
                                : read_bits(offsets_, rows, terms.offsets);
}

BlockTerms::Term BlockTerms::plan_term(const CompositePart& part) const {
  Term term{part};
  for (const std::size_t column : columns_) {
    const std::size_t item = column / part.tile_columns;
    term.blocks.push_back(part.streams == CompositePart::Streams::rows
                              ? detail::place_in_stream(part, item)
                              : detail::ItemPlace{item * part.stream_stride});
  }
  for (std::uint32_t bits = 0; part.number.bits() <= 8 && bits < 1U << part.number.bits(); ++bits)
    term.values.push_back(detail::item_value(part, bits));
  return term;
}

void BlockTerms::read_bits(const Term& term, Range rows, std::vector<std::uint32_t>& bits) const {
  const CompositePart part = term.part;  // A copy, which the compiler knows that `bits` cannot change.
  const std::uint32_t width = part.number.bits();
  const auto mask = static_cast<std::uint32_t>((std::uint64_t{1} << width) - 1);
  const auto read = [&](std::size_t word, std::uint32_t bit) {
    if (bit + width > 32) return detail::item_bits(term.part, {word, bit});
    return (((load_word(part.bytes, word) + part.word_addend) >> bit) + part.item_addend) & mask;
  };
  const std::size_t blocks = columns_.size();
  bits.resize(rows.size() * blocks);
  if (part.streams == CompositePart::Streams::flat) {
    const std::size_t height = view_.rows / view_.matrices;
    const int shift = std::countr_zero(part.tile_columns);
    for (std::size_t row = rows.begin; row < rows.end; ++row) {
      std::uint32_t* const out = &bits[(row - rows.begin) * blocks];
      const std::size_t first = row % height * view_.columns;
      const std::size_t start = row / height * part.matrix_stride;
      // The usual case needs no division.
      if (std::has_single_bit(part.tile_columns) && part.crosses_words &&
          part.order == CompositePart{}.order) {
        for (std::size_t i = 0; i < blocks; ++i) {
          const std::size_t bit = ((first + columns_[i]) >> shift) * width;
          out[i] = read(start + bit / 32 * part.word_stride, bit % 32);
        }
        continue;
      }
      for (std::size_t i = 0; i < blocks; ++i) {
        const detail::ItemPlace place =
            detail::place_in_stream(part, (first + columns_[i]) / part.tile_columns);
        out[i] = read(start + place.word, place.bit);
      }
    }
    return;
  }
  // Where streams are rows, their first item is not the row's start if `order` moves it.
  std::array<detail::ItemPlace, band_rows> starts;
  for (std::size_t row = 0; row < rows.size(); ++row) {
    starts[row] = detail::place_of(view_, part, rows.begin + row, 0);
    if (part.streams == CompositePart::Streams::rows)
      starts[row] = {starts[row].word - detail::place_in_stream(part, 0).word, 0};
  }
  // Streams that run down the columns compete for the same sets of the cache, so only a few are read at once.
  const std::size_t step = part.streams == CompositePart::Streams::columns ? 8 : blocks;
  for (std::size_t begin = 0; begin < blocks; begin += step) {
    for (std::size_t row = 0; row < rows.size(); ++row) {
      const detail::ItemPlace start = starts[row];
      std::uint32_t* const out = &bits[row * blocks];
      for (std::size_t i = begin, end = std::min(blocks, begin + step); i < end; ++i)
        out[i] = read(start.word + term.blocks[i].word, start.bit + term.blocks[i].bit);
    }
  }
}

/// The bits of their values in F32.
void BlockTerms::read_values(const Term& term, Range rows, std::vector<std::uint32_t>& bits) const {
  read_bits(term, rows, bits);
  const auto convert = [&](const auto& value_of) {
    for (std::uint32_t& item : bits) item = std::bit_cast<std::uint32_t>(value_of(item));
  };
  if (term.part.number == numbers::f16) return convert([](std::uint16_t item) { return f16_to_float(item); });
  if (term.part.number == numbers::bf16)
    return convert([](std::uint16_t item) { return bf16_to_float(item); });
  if (!term.values.empty()) return convert([&](std::uint32_t item) { return term.values[item]; });
  if (term.part.number != numbers::f32)
    convert([&](std::uint32_t item) { return detail::item_value(term.part, item); });
}

/// As F32.
void BlockTerms::read_scales(Range rows, Band& terms) const {
  read_values(scales_, rows, terms.scales);
  if (!view_.outer_scales) return;
  read_values(outer_scales_, rows, terms.outer_scales);
  for (std::size_t i = 0; i < terms.scales.size(); ++i) {
    const float scale = std::bit_cast<float>(terms.scales[i]) * std::bit_cast<float>(terms.outer_scales[i]);
    terms.scales[i] = std::bit_cast<std::uint32_t>(scale + view_.scale_addend);
  }
}

}  // namespace llmcore
