#pragma once

// How to turn the bit planes of stored blocks into a byte per code, as plain data that kernels interpret.

#include <cstddef>
#include <cstdint>

namespace llmcore::cpu {

/// A vector is planned in runs of this many codes, since byte shuffles reach no further on AVX2.
inline constexpr std::size_t run_length = 16;

/// A piece says how to get some bits of one vector of codes. Its first vector holds a 32-bit offset for each
/// load of 16 bytes, from the start of the period. Its control vectors follow.
inline constexpr std::size_t piece_vectors = 6;

/// How the pieces of a plane find their bits, cheapest first.
enum class Extraction : std::uint8_t {
  none,
  /// As `whole`, and the codes are the bytes themselves.
  bytes,
  /// As `runs`, and the runs follow each other, so one load gets them all.
  whole,
  /// As `runs`, and each two runs come from the same bytes, as low and high nibbles do.
  shared,
  /// Each run's codes lie at the same place in consecutive bytes. Controls: right shift, mask, left shift.
  runs,
  /// Single bits anywhere in 16 bytes that two runs share. Controls: shuffle, the bit to test, the bit to
  /// set.
  bits,
  /// Any fields in a run's 16 bytes, moved by 16-bit multiplications. Controls: shuffles of the even and
  /// the odd codes, their multipliers, mask.
  fields,
  /// Fields too far apart for one load. The planes have as many layers of `fields` as that takes.
  scattered,
};

/// What becomes of the joined bits of a code.
struct ByteMap {
  enum class Kind : std::uint8_t {
    identity,
    offset,  ///< (code ^ flip) + add
    table,   ///< table[code], for codes of at most 4 bits
  };

  Kind kind = Kind::identity;
  std::uint8_t flip = 0;
  std::uint8_t add = 0;
  std::uint8_t table[16]{};
};

/// How to unpack a period, which is the fewest blocks whose codes fill whole vectors. Each vector is made by
/// ORing a piece from each layer. There is a layer for each plane, or several if its bits are scattered.
struct CodePlan {
  Extraction low = Extraction::none;
  /// `none`, the same as `low`, or `bits` above `shared` or `runs`. Kernels are compiled for these pairs
  /// only.
  Extraction high = Extraction::none;
  ByteMap map{};
  /// Layer after layer, each with a piece for each of the period's `steps` vectors.
  const std::byte* pieces = nullptr;
  std::size_t steps = 0;
  std::size_t layers = 0;
  std::size_t period_bytes = 0;
  std::size_t period_codes = 0;
};

/// Reads nothing outside the periods. May write up to a vector past their codes.
using UnpackCodes = void (*)(const CodePlan& plan, const std::byte* blocks, std::size_t periods,
                             std::uint8_t* codes);

struct CodeKernels {
  UnpackCodes (*find_unpack)(const CodePlan& plan);
};

}  // namespace llmcore::cpu
