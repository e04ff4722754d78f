#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "llmcore/quant/composite.hpp"

namespace llmcore {

/// `detail::word_at`, in one load where the word is whole.
inline std::uint32_t load_word(std::span<const std::byte> bytes, std::size_t offset) {
  if (offset + 4 > bytes.size()) [[unlikely]]
    return detail::word_at(bytes, offset);
  std::uint32_t word = 0;
  std::memcpy(&word, bytes.data() + offset, 4);
  return word;
}

/// Reads a composite weight's scales and offsets (zeros or minimums), one of each for every block of a row.
class BlockTerms {
 public:
  /// The most rows that are read at once.
  static constexpr std::size_t band_rows = 32;

  /// The bits of the terms of some rows' blocks, row after row.
  struct Band {
    std::vector<std::uint32_t> scales{}, outer_scales{}, offsets{};
  };

  BlockTerms() = default;
  /// A block's terms are read at its column, or its group, in `columns`. The view's bytes are borrowed.
  BlockTerms(const CompositeView& view, std::vector<std::size_t> columns);

  /// Each number is F32, or else the one that is stored. Only scales in F32 include the outer scales.
  void read(Range rows, const NumberLayout& scale_number, const NumberLayout& offset_number,
            Band& terms) const;

 private:
  /// A scale, zero or minimum, with what each block adds to the place of a row's first item.
  struct Term {
    CompositePart part{};
    std::vector<detail::ItemPlace> blocks{};
    /// Of each bit pattern, if it has at most 8 bits.
    std::vector<float> values{};
  };

  Term plan_term(const CompositePart& part) const;
  void read_bits(const Term& term, Range rows, std::vector<std::uint32_t>& bits) const;
  void read_values(const Term& term, Range rows, std::vector<std::uint32_t>& bits) const;
  void read_scales(Range rows, Band& terms) const;

  CompositeView view_;
  std::vector<std::size_t> columns_;
  Term scales_, outer_scales_, offsets_;
};

}  // namespace llmcore
