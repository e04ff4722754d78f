#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "cpu/code_unpacker.hpp"
#include "cpu/decode_kernels.hpp"
#include "cpu/isa.hpp"
#include "llmcore/quant/block_layout.hpp"

namespace llmcore::cpu {

/// The vector form of a plain number, if it has one.
std::optional<PlainNumber> plain_number(const NumberLayout& number);

/// The value of every byte that holds one `number`.
std::vector<float> byte_values(const NumberLayout& number);

/// Computes the scale and the offset of every group in stored blocks, with the walker's bits. Immutable.
class ScaleUnpacker {
 public:
  ScaleUnpacker(const BlockLayout& layout, Isa isa);

  bool has_offsets() const { return min_.has_value(); }

  std::size_t scratch_bytes(std::size_t count) const;

  /// `count` is at most `max_chunk_blocks`. Both outputs need `slack_floats` beyond their groups.
  void unpack(const std::byte* blocks, std::size_t count, std::byte* scratch, float* scales,
              float* offsets) const;

 private:
  /// A scale or an offset: `factor * (field * code)`, where an absent part counts as 1.
  struct Term {
    Term(const std::optional<Field>& block_field, const Code* sub_code, std::size_t first, float multiplier);

    std::optional<FieldPlan> field;
    std::vector<float> field_table;
    SubCodePlan code{.slope = 0, .addend = 1};
    std::vector<float> code_table;
    /// The place of its codes among a block's unpacked sub-block codes.
    std::size_t first_code;
    float factor;
  };

  void read_fields(const Term& term, const std::byte* blocks, std::size_t count, float* values) const;
  void compute(const Term& term, const std::byte* blocks, std::size_t count, const std::uint8_t* sub_codes,
               float* values) const;

  const DecodeKernels* kernels_;
  std::size_t block_bytes_;
  std::size_t groups_;
  std::optional<CodeUnpacker> sub_codes_;
  Term scale_;
  std::optional<Term> min_;
};

}  // namespace llmcore::cpu
