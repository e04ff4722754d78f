#pragma once

#include <cstddef>
#include <optional>

#include "cpu/block_unpacker.hpp"
#include "cpu/element_coding.hpp"
#include "cpu/stored_kernels.hpp"
#include "cpu/weights.hpp"

namespace llmcore::cpu {

/// The stored bytes of the blocks that a job covers.
struct StoredRows {
  const std::byte* first = nullptr;
  std::size_t stride = 0;
  std::size_t blocks = 0;
};

/// Multiplies stored codes by inputs that are rounded, in the same groups as the weights, to 8 bits (`fast`)
/// or 16 (`high`). Immutable. The methods are those of `Weights`.
class IntegerProducts {
 public:
  /// Nothing if the codes are not small integers, or the groups have a length that the kernels do not take.
  static std::optional<IntegerProducts> of(const Format& format, Isa isa);

  Footprint footprint(Precision precision, std::size_t columns) const;
  void round_input(Precision precision, const float* values, std::size_t columns, std::byte* input) const;

  /// For one vector, enough rows that the panel's are far apart: memory then delivers them faster.
  static std::size_t job_rows(std::size_t row_bytes, std::size_t vectors);

  /// Adds to the job's sums.
  void multiply(const StoredRows& rows, const ProductJob& job) const;

 private:
  /// The kernels of one precision. Both give the same bits.
  struct Method {
    DotKind kind{};
    /// Reads the stored blocks themselves. May be null.
    MultiplyIntegers on_stored = nullptr;
    MultiplyIntegers on_unpacked = nullptr;
  };

  IntegerProducts(BlockUnpacker unpacker, const ElementCoding& coding, Isa isa);

  Method find_method(DotKind kind, Isa isa) const;
  const Method& method_for(Precision precision) const { return precision == Precision::fast ? fast_ : high_; }

  /// Sets `product` up for `row_count` rows of a chunk, and returns the kernel for it.
  MultiplyIntegers load_panel(const StoredRows& chunk, std::size_t row_count, const ProductJob& job,
                              IntegerProduct& product) const;

  std::size_t code_bytes(Precision precision, std::size_t columns) const;
  std::size_t group_array_bytes(std::size_t columns) const;
  template <class Float, class Byte>
  RoundedArrays<Byte, Float> arrays_in(Byte* input, Precision precision, std::size_t columns) const;

  const StoredInputKernels* input_kernels_;
  BlockUnpacker unpacker_;
  ElementPlan elements_;
  /// Goes through unpacked codes in the same order as their plan goes through stored ones.
  CodePlan unpacked_plan_;
  Method fast_;
  Method high_;
};

}  // namespace llmcore::cpu
