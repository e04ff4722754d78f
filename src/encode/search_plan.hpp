#pragma once

// A block layout as the search sees it: plain data that `BlockEncoder` derives, and the kernel only reads.

#include <cstddef>
#include <cstdint>

namespace llmcore::encoding {

/// The values that a code or a field can hold, numbered in ascending order from `least` to `most`.
/// The default is the factor 1 of a number that a layout lacks.
struct Ladder {
  enum class Kind { even, floating, listed };

  Kind kind = Kind::even;
  std::int32_t least = 0;
  std::int32_t most = 0;

  /// Even: the value is `base + index * step`, and its bits are `base_bits + index * bits_step`.
  /// Floating: `step` is the distance between subnormal values.
  float base = 1;
  float step = 1;
  std::int32_t base_bits = 0;
  std::int32_t bits_step = 0;

  /// Floating: an index is the bits of the magnitude, negated for a negative value.
  std::int32_t mantissa_bits = 0;
  /// What a normal value's index gains by taking F32's exponent bias.
  std::int32_t rebias = 0;
  /// 0 if the number has no subnormal values that F32 holds as normal ones.
  float least_normal = 0;
  std::uint32_t sign_bit = 0;

  /// Listed: tables of twice `length` entries, where that is a power of two from 16. Bound `i` lies between
  /// values `i` and `i + 1`.
  std::int32_t length = 0;
  const float* values = nullptr;
  const float* bounds = nullptr;
  const float* bits = nullptr;
};

/// A group's scale or minimum: a field of the block times a code of the group.
struct FactorPlan {
  Ladder field{};
  Ladder code{};
  /// The largest magnitude of the product.
  float reach = 1;
  /// A group tries these steps away from zero, starting from the stored value nearest to its wish.
  std::int32_t first_step = 0;
  std::int32_t last_step = 0;
};

/// One way to go about a block. The first ones are always made, and the rest only if those did badly.
struct Attempt {
  /// The signs that a scale may take.
  bool positive = true;
  bool negative = true;
  /// Whether the minimums are stored first and the scales then fitted to them, or the other way round.
  bool offsets_first = false;
  /// Added to the index of the field that is chosen first.
  std::int32_t step = 0;
};

/// The levels that a group's ends would take if its values lay on a grid. With a minimum, the ends are its
/// least and its greatest value. Without, they are zero and its value of the largest magnitude.
struct Anchor {
  float low = 0;
  float high = 0;
};

/// A value is on a grid if it is within both distances of a level.
struct GridTolerance {
  float of_peak = 0;
  float of_spacing = 0;
};

/// Moves bits of one number into a 32-bit word of the block: `(number >> from & mask) << to`.
/// The numbers of a block are its elements, its groups' scale codes, their minimum codes, `d` and `m`.
struct Deposit {
  std::uint32_t number = 0;
  std::uint32_t mask = 0;
  std::uint16_t from = 0;
  std::uint16_t to = 0;
};

/// A word of the block that is in use, and how many deposits fill it.
struct BlockWord {
  std::uint32_t offset = 0;
  std::uint32_t deposits = 0;
};

struct SearchPlan {
  std::size_t groups = 1;
  std::size_t group_elements = 0;
  std::size_t block_bytes = 0;

  /// The search works on positions: a level is `(position + origin) * gauge`. Those of an even ladder are its
  /// indices, and any other's are at most 2. The tables of a listed one hold positions.
  Ladder element{};
  float origin = 0;
  float gauge = 1;
  /// The first and the last position, and the mean distance between two.
  float lowest = 0;
  float highest = 0;
  float spacing = 1;

  FactorPlan scale{};
  FactorPlan min{};
  /// 0 without a minimum.
  float min_multiplier = 0;
  /// A scale has so few values that trying those around the covering one is the whole search.
  bool few_scales = false;
  /// How much more the error of a large value counts than that of a small one, with importances and
  /// without: a weight is multiplied by `sqrt(1 + emphasis * value^2 / the block's mean square)`.
  float weighted_emphasis = 0;
  float plain_emphasis = 0;

  const Attempt* attempts = nullptr;
  std::size_t first_attempts = 0;
  std::size_t all_attempts = 0;

  /// As positions.
  const Anchor* anchors = nullptr;
  std::size_t anchor_count = 0;
  GridTolerance tolerance{};

  const BlockWord* words = nullptr;
  std::size_t word_count = 0;
  const Deposit* deposits = nullptr;
};

/// One block for the kernel to encode, and what came of it.
struct BlockJob {
  enum class Fault { none, not_finite, large_scale, large_min, decodes_infinite };

  const float* values = nullptr;
  /// From 2^-40 to 1. Null in all jobs of a call or in none.
  const float* importances = nullptr;
  /// Already zero. The sums of Q8_1 and Q8_K stay so.
  std::byte* block = nullptr;

  Fault fault = Fault::none;
  /// The number that does not fit.
  float amount = 0;
  /// If the values seem to lie on a grid, the sum of squared errors that an exact fit may remove. Else 0.
  double grid_error = 0;
};

struct SearchKernels {
  /// The most blocks in one call.
  std::size_t blocks;
  std::size_t (*scratch_bytes)(const SearchPlan& plan);
  /// `scratch` is aligned to 64 bytes. No block's result depends on the others, or on the instruction set.
  void (*encode)(const SearchPlan& plan, BlockJob* jobs, std::size_t count, void* scratch);
};

}  // namespace llmcore::encoding
