#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "cpu/decode/code_unpacker.hpp"
#include "cpu/decode/kernels.hpp"
#include "cpu/simd/isa.hpp"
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

  bool has_offsets() const { return plan_.offset.has_field; }

  std::size_t scratch_bytes(std::size_t count) const {
    return sub_codes_ ? sub_codes_->output_bytes(count) : 0;
  }

  /// The outputs need `slack_floats` beyond their groups. `offsets` is null unless there are any.
  void unpack(const std::byte* blocks, std::size_t count, std::byte* scratch, float* scales,
              float* offsets) const {
    auto* codes = reinterpret_cast<std::uint8_t*>(scratch);
    if (sub_codes_) sub_codes_->unpack(blocks, count, codes);
    kernels_->compute(plan_, blocks, codes, count, scales, offsets);
  }

 private:
  TermPlan plan_field(const std::optional<Field>& field);
  void plan_sub_blocks(const BlockLayout& layout, Isa isa);
  const float* keep(std::vector<float> table);

  const ScaleKernels* kernels_;
  std::optional<CodeUnpacker> sub_codes_;
  /// Shared, so that a copy's plan points at them too.
  std::vector<std::shared_ptr<const std::vector<float>>> tables_;
  ScalePlan plan_;
};

}  // namespace llmcore::cpu
