#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "cpu/decode/block_unpacker.hpp"
#include "cpu/decode/kernels.hpp"
#include "cpu/simd/isa.hpp"
#include "llmcore/quant/matrix_view.hpp"

namespace llmcore::cpu {

/// Decodes one valid format with SIMD, to the same bits as the reference walker. Immutable, so any number of
/// threads may share it.
class Decoder {
 public:
  Decoder(const Format& format, Isa isa);

  std::size_t scratch_bytes() const { return unpacker_ ? unpacker_->scratch_bytes() : 0; }

  /// Writes `rows` whole rows of a valid view of this format, without its factors. Without `scratch`, which
  /// starts on a cache line, blocks too large to unpack on the stack allocate.
  void decode(const MatrixView& view, std::size_t first_row, std::size_t rows, float* values,
              Stores stores = Stores::cached, std::byte* scratch = nullptr) const;

  /// Writes the values of `count` consecutive blocks or plain numbers. Not for row-scaled formats.
  void decode_blocks(const std::byte* blocks, std::size_t count, float* values) const {
    decode_run(blocks, count, values, Stores::cached, nullptr);
  }

 private:
  void decode_run(const std::byte* blocks, std::size_t count, float* values, Stores stores,
                  std::byte* scratch) const;
  void decode_numbers(const std::byte* numbers, std::size_t count, float* values, Stores stores) const;
  void decode_chunks(const std::byte* blocks, std::size_t count, std::byte* scratch, float* values,
                     Stores stores) const;
  void decode_scaled_row(const MatrixView& view, std::size_t row, float* values, Stores stores) const;

  Format format_;
  const DecodeKernels* kernels_;
  ElementPlan elements_{};
  std::optional<BlockUnpacker> unpacker_;
  /// The value of each byte: a codebook, or plain numbers of one byte.
  std::vector<float> book_;
};

/// The better way to store an output of this many values in all.
constexpr Stores stores_for(std::size_t values) {
  constexpr std::size_t cacheable_bytes = std::size_t{16} << 20;
  return values * sizeof(float) > cacheable_bytes ? Stores::streamed : Stores::cached;
}

}  // namespace llmcore::cpu
