#pragma once

// Turns a step of a CodePlan into a reader: an object that keeps the step's controls in registers and gives
// one vector of codes from any period.

#include "cpu/code_plan.hpp"
#include "cpu/vector.hpp"

namespace llmcore::cpu::LLMCORE_ISA {

/// Loads the 16 bytes of each run side by side.
class RunLoader {
 public:
  explicit RunLoader(const Piece& piece) {
    for (std::size_t run = 0; run < runs; ++run) offsets_[run] = piece.offsets[run];
  }

  U8 operator()(const std::byte* period) const { return load_runs(period, offsets_); }

 private:
  static constexpr std::size_t runs = vector_bytes / run_length;
  std::size_t offsets_[runs];
};

class WholeLoader {
 public:
  explicit WholeLoader(const Piece& piece) : offset_(piece.offsets[0]) {}

  U8 operator()(const std::byte* period) const { return load<U8>(period + offset_); }

 private:
  std::size_t offset_;
};

template <class Vector>
inline Vector control(const CodePlan& plan, const Piece& piece, std::size_t index) {
  return load<Vector>(plan.controls + piece.controls + index * vector_bytes);
}

/// Shift counts by run. With one run they are a single number, which baseline x86 has an instruction for.
using RunShifts = std::conditional_t<vector_bytes == run_length, std::uint32_t, U32>;

template <class Loader, bool is_high>
class BytewiseReader {
 public:
  BytewiseReader(const CodePlan& plan, const Piece& piece)
      : load_(piece),
        right_(control<RunShifts>(plan, piece, 0)),
        left_(control<RunShifts>(plan, piece, 2)),
        mask_(control<U32>(plan, piece, 1)) {}

  U8 operator()(const std::byte* period) const {
    const U32 field = U32(load_(period)) >> right_ & mask_;
    return U8(is_high ? field << left_ : field);
  }

 private:
  Loader load_;
  RunShifts right_, left_;
  U32 mask_;
};

class BitReader {
 public:
  BitReader(const CodePlan& plan, const Piece& piece)
      : load_(piece),
        shuffle_(control<U8>(plan, piece, 0)),
        test_(control<U8>(plan, piece, 1)),
        set_(control<U8>(plan, piece, 2)) {}

  U8 operator()(const std::byte* period) const {
    return U8((lookup(load_(period), shuffle_) & test_) == test_) & set_;
  }

 private:
  RunLoader load_;
  U8 shuffle_, test_, set_;
};

class FieldReader {
 public:
  FieldReader(const CodePlan& plan, const Piece& piece)
      : load_(piece),
        even_shuffle_(control<U8>(plan, piece, 0)),
        odd_shuffle_(control<U8>(plan, piece, 1)),
        even_multiplier_(control<U16>(plan, piece, 2)),
        odd_multiplier_(control<U16>(plan, piece, 3)),
        mask_(control<U16>(plan, piece, 4)) {}

  U8 operator()(const std::byte* period) const {
    const U8 bytes = load_(period);
    const U16 even = U16(lookup(bytes, even_shuffle_)) * even_multiplier_;
    const U16 odd = U16(lookup(bytes, odd_shuffle_)) * odd_multiplier_;
    return U8((even >> 8 | (odd & 0xFF00)) & mask_);
  }

 private:
  RunLoader load_;
  U8 even_shuffle_, odd_shuffle_;
  U16 even_multiplier_, odd_multiplier_, mask_;
};

class ScatteredReader {
 public:
  ScatteredReader(const CodePlan& plan, const Step& step) : plan_(plan), step_(step) {}

  U8 operator()(const std::byte* period) const {
    U8 codes{};
    for (std::size_t i = 0; i < step_.pieces; ++i) {
      codes |= FieldReader(plan_, plan_.pieces[step_.first_piece + i])(period);
    }
    return codes;
  }

 private:
  const CodePlan& plan_;
  const Step& step_;
};

template <bool is_high, class Use>
inline void with_piece_reader(Extraction extraction, const CodePlan& plan, const Piece& piece, Use use) {
  if (extraction == Extraction::whole) return use(BytewiseReader<WholeLoader, is_high>(plan, piece));
  if constexpr (vector_bytes > run_length) {
    if (extraction == Extraction::runs) return use(BytewiseReader<RunLoader, is_high>(plan, piece));
  }
  if (extraction == Extraction::bits) return use(BitReader(plan, piece));
  return use(FieldReader(plan, piece));
}

/// Calls `use` with the reader of a step's stored bits.
template <class Use>
inline void with_reader(const CodePlan& plan, const Step& step, Use use) {
  if (step.scattered) return use(ScatteredReader(plan, step));
  const Piece* pieces = plan.pieces + step.first_piece;
  with_piece_reader<false>(step.low, plan, pieces[0], [&](auto low) {
    if (step.high == Extraction::none) return use(low);
    with_piece_reader<true>(step.high, plan, pieces[1], [&](auto high) {
      use([low, high](const std::byte* period) { return low(period) | high(period); });
    });
  });
}

}  // namespace llmcore::cpu::LLMCORE_ISA
