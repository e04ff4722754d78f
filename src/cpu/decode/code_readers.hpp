#pragma once

// A reader keeps the controls of one step of a CodePlan in registers, and gives that step's vector of codes
// from any period.

#include <type_traits>

#include "base/arithmetic.hpp"
#include "cpu/decode/code_plan.hpp"
#include "cpu/simd/vector.hpp"

namespace llmcore::cpu::LLMCORE_ISA {

inline constexpr std::size_t piece_bytes = piece_vectors * vector_bytes;

/// The pieces of one step.
struct Step {
  const std::byte* pieces;
  std::size_t start;
  std::size_t layer_bytes;
  std::size_t layers;
  std::size_t first_code;

  Step(const CodePlan& plan, std::size_t index)
      : pieces(plan.pieces),
        start(index * piece_bytes),
        layer_bytes(plan.steps * piece_bytes),
        layers(plan.layers),
        first_code(index * vector_bytes) {}

  Step in_layer(std::size_t layer) const {
    Step other = *this;
    other.start += layer * layer_bytes;
    return other;
  }

  std::size_t offset(std::size_t index) const { return load<std::uint32_t>(pieces + start + 4 * index); }

  template <class Vector>
  Vector control(std::size_t index) const {
    return load<Vector>(pieces + start + (1 + index) * vector_bytes);
  }
};

/// Loads 16 bytes for each run, or for each two.
template <bool shared>
class WindowLoader {
 public:
  explicit WindowLoader(const Step& step) {
#pragma GCC unroll 4
    for (std::size_t i = 0; i < loads; ++i) offsets_[i] = step.offset(i);
  }

  U8 operator()(const std::byte* period) const {
    if constexpr (shared) {
      return load_run_pairs(period, offsets_);
    } else {
      return load_runs(period, offsets_);
    }
  }

 private:
  static constexpr std::size_t loads = divide_up(vector_bytes / run_length, shared ? 2 : 1);
  std::size_t offsets_[loads];
};

using RunLoader = WindowLoader<false>;
using SharedLoader = WindowLoader<true>;

class WholeLoader {
 public:
  explicit WholeLoader(const Step& step) : offset_(step.offset(0)) {}

  U8 operator()(const std::byte* period) const { return load<U8>(period + offset_); }

 private:
  std::size_t offset_;
};

/// Shift counts by run. With one run they are a single number, which baseline x86 has an instruction for.
using RunShifts = std::conditional_t<vector_bytes == run_length, std::uint32_t, U32>;

template <class Loader, bool is_high>
class BytewiseReader {
 public:
  explicit BytewiseReader(const Step& step)
      : load_(step),
        right_(step.control<RunShifts>(0)),
        left_(step.control<RunShifts>(2)),
        mask_(step.control<U32>(1)) {}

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
  explicit BitReader(const Step& step)
      : load_(step), shuffle_(step.control<U8>(0)), test_(step.control<U8>(1)), set_(step.control<U8>(2)) {}

  U8 operator()(const std::byte* period) const {
    return U8((lookup(load_(period), shuffle_) & test_) == test_) & set_;
  }

 private:
  SharedLoader load_;
  U8 shuffle_, test_, set_;
};

class FieldReader {
 public:
  explicit FieldReader(const Step& step)
      : load_(step),
        even_shuffle_(step.control<U8>(0)),
        odd_shuffle_(step.control<U8>(1)),
        even_multiplier_(step.control<U16>(2)),
        odd_multiplier_(step.control<U16>(3)),
        mask_(step.control<U16>(4)) {}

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
  explicit ScatteredReader(const Step& step) : step_(step) {}

  U8 operator()(const std::byte* period) const {
    U8 codes{};
    for (std::size_t layer = 0; layer < step_.layers; ++layer)
      codes |= FieldReader(step_.in_layer(layer))(period);
    return codes;
  }

 private:
  Step step_;
};

template <class Low, class High>
class PairReader {
 public:
  explicit PairReader(const Step& step) : low_(step), high_(step.in_layer(1)) {}

  U8 operator()(const std::byte* period) const { return low_(period) | high_(period); }

 private:
  Low low_;
  High high_;
};

/// Where a vector is one run, the three kinds of load are the same.
template <class Loader, bool is_high = false>
using Bytewise = BytewiseReader<std::conditional_t<vector_bytes == run_length, WholeLoader, Loader>, is_high>;

template <class Loader>
using BytewisePair = PairReader<Bytewise<Loader>, Bytewise<Loader, true>>;

/// Returns `use(std::type_identity<Reader>{})` for the reader of a plan's stored bits.
template <class Use>
inline auto with_reader(const CodePlan& plan, Use use) {
  using std::type_identity;
  const bool alone = plan.high == Extraction::none;
  switch (plan.low) {
    case Extraction::bytes: return use(type_identity<WholeLoader>{});
    case Extraction::whole:
      return alone ? use(type_identity<Bytewise<WholeLoader>>{})
                   : use(type_identity<BytewisePair<WholeLoader>>{});
    case Extraction::shared:
      if (alone) return use(type_identity<Bytewise<SharedLoader>>{});
      return use(type_identity<PairReader<Bytewise<SharedLoader>, BitReader>>{});
    case Extraction::runs:
      if (plan.high == Extraction::bits)
        return use(type_identity<PairReader<Bytewise<RunLoader>, BitReader>>{});
      return alone ? use(type_identity<Bytewise<RunLoader>>{})
                   : use(type_identity<BytewisePair<RunLoader>>{});
    case Extraction::bits: return use(type_identity<BitReader>{});
    case Extraction::fields:
      return alone ? use(type_identity<FieldReader>{})
                   : use(type_identity<PairReader<FieldReader, FieldReader>>{});
    default: return use(type_identity<ScatteredReader>{});
  }
}

class IdentityMap {
 public:
  explicit IdentityMap(const ByteMap& /*map*/) {}

  U8 operator()(U8 bits) const { return bits; }
};

class OffsetMap {
 public:
  explicit OffsetMap(const ByteMap& map) : flip_(broadcast<U8>(map.flip)), add_(broadcast<U8>(map.add)) {}

  U8 operator()(U8 bits) const { return (bits ^ flip_) + add_; }

 private:
  U8 flip_, add_;
};

class TableMap {
 public:
  explicit TableMap(const ByteMap& map) : table_(broadcast_16_bytes(map.table)) {}

  U8 operator()(U8 bits) const { return lookup(table_, bits); }

 private:
  U8 table_;
};

}  // namespace llmcore::cpu::LLMCORE_ISA
