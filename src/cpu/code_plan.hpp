#pragma once

// How to turn the bit planes of stored blocks into a byte per code, as plain data that kernels interpret.

#include <cstddef>
#include <cstdint>

namespace llmcore::cpu {

/// A vector is planned in runs of this many codes, since byte shuffles reach no further on AVX2.
inline constexpr std::size_t run_length = 16;
inline constexpr std::size_t max_runs = 4;

/// How a piece finds its bits, cheapest first, and the control vectors that it has.
enum class Extraction : std::uint8_t {
  none,
  /// As `runs`, and the runs follow each other, so one load gets them all.
  whole,
  /// Each run's codes lie at the same place in consecutive bytes. Controls: right shift, mask, left shift.
  runs,
  /// Single bits anywhere in a run's 16 bytes. Controls: shuffle, the bit to test, the bit to set.
  bits,
  /// Any fields in a run's 16 bytes, moved by 16-bit multiplications. Controls: shuffles of the even and
  /// the odd codes, their multipliers, mask.
  fields,
};

/// Some bits of one vector of codes.
struct Piece {
  /// For each run, the first of the 16 bytes to load, counted from the start of the period.
  std::uint32_t offsets[max_runs]{};
  /// Where its control vectors begin in `CodePlan::controls`.
  std::uint32_t controls = 0;
};

/// One vector of codes: the union of its pieces. Usually a plane is one piece. If a plane is scattered too
/// widely for that, there are any number of pieces, all of them `fields`.
struct Step {
  bool scattered = false;
  Extraction low = Extraction::none;
  Extraction high = Extraction::none;
  std::uint32_t first_piece = 0;
  std::uint32_t pieces = 0;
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

/// The steps for one period: as many blocks as it takes to fill whole vectors.
struct CodePlan {
  const Step* steps = nullptr;
  std::size_t step_count = 0;
  const Piece* pieces = nullptr;
  const std::uint8_t* controls = nullptr;
  std::size_t period_bytes = 0;
  std::size_t period_codes = 0;
  ByteMap map{};
};

struct CodeKernels {
  /// Reads nothing outside the periods. May write up to a vector past their codes.
  void (*unpack)(const CodePlan& plan, const std::byte* blocks, std::size_t periods, std::uint8_t* codes);
};

}  // namespace llmcore::cpu
