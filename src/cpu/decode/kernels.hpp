#pragma once

#include <cstddef>
#include <cstdint>

namespace llmcore::cpu {

/// Kernels read and write whole vectors, so arrays of scales and offsets have this many floats of slack.
inline constexpr std::size_t slack_floats = 16;

/// Whether decoded values go through the caches, or past them because they would not fit.
enum class Stores { cached, streamed };

/// The plain numbers that vectors convert directly.
enum class PlainNumber { f32, f16, bf16, i8, i16, i32 };

/// How to compute the scales, or the offsets, of a block's groups: `factor * (field * code)`.
struct TermPlan {
  /// Without a field, it counts as 1.
  bool has_field = false;
  std::size_t field_offset = 0;
  /// F32, F16 or BF16, unless there is a table.
  PlainNumber field_number = PlainNumber::f16;
  /// For a field of one byte, the value of each bit pattern.
  const float* field_table = nullptr;
  /// The place of the term's codes among a block's unpacked sub-block codes.
  std::size_t first_code = 0;
  /// What each unpacked code stands for. Without a table it is an int8, and `factor` is 1 or -1.
  const float* code_table = nullptr;
  float factor = 1;
};

struct ScalePlan {
  std::size_t block_bytes = 0;
  std::size_t groups = 1;
  /// From one block's unpacked sub-block codes to the next's. Zero without sub-blocks, whose code counts
  /// as 1.
  std::size_t code_pitch = 0;
  TermPlan scale{};
  TermPlan offset{};
  /// Whether the minimum is the F16 after an F16 scale, so that one load gets both.
  bool adjacent_f16_fields = false;
};

/// What an unpacked byte stands for, before it is scaled.
struct ElementPlan {
  enum class Kind {
    int8,        ///< Itself.
    affine,      ///< As an int8, times `slope` plus `addend`.
    small_book,  ///< book[byte], below 16.
    book,        ///< book[byte].
  };

  Kind kind = Kind::int8;
  float slope = 1;
  float addend = 0;
  /// 256 values.
  const float* book = nullptr;
  /// Whether an element times its scale is never rounded, so that adding the offset may be fused with it.
  bool exact_products = false;
};

/// Consecutive groups of elements, each with a byte per element, a scale and perhaps an offset to add.
struct Groups {
  const std::uint8_t* codes = nullptr;
  /// From one group's codes to the next's. More than `length` where they are read from the stored blocks.
  std::size_t stride = 0;
  std::size_t length = 0;
  std::size_t count = 0;
  float* scales = nullptr;
  float* offsets = nullptr;
};

struct ScaleKernels {
  /// `offsets` is null if the layout has no minimum.
  void (*compute)(const ScalePlan& plan, const std::byte* blocks, const std::uint8_t* sub_codes,
                  std::size_t count, float* scales, float* offsets);
};

/// `Stores::streamed` is a hint, and `end_streaming` must follow it.
struct DecodeKernels {
  /// Writes exactly the groups' values.
  void (*expand)(const ElementPlan& plan, const Groups& groups, float* values, Stores stores);
  void (*convert)(PlainNumber number, const std::byte* numbers, std::size_t count, float* values,
                  Stores stores);
  /// values[i] = int8 codes[i] * (scale * F16 field[i]). `field` may be null.
  void (*scale_row)(const std::byte* codes, float scale, const std::byte* field, std::size_t count,
                    float* values, Stores stores);
  void (*end_streaming)();
};

}  // namespace llmcore::cpu
