#pragma once

#include <cstddef>
#include <cstdint>

namespace llmcore::cpu {

/// Kernels read and write whole vectors, so arrays of scales and offsets have this many floats of slack.
inline constexpr std::size_t slack_floats = 16;

/// The most 16-bit fields that `read_fields` takes at once.
inline constexpr std::size_t max_chunk_blocks = 512;

/// Whether decoded values go through the caches, or past them because they would not fit.
enum class Stores { cached, streamed };

/// The plain numbers that vectors convert directly.
enum class PlainNumber { f32, f16, bf16, i8, i16, i32 };

/// How to read a block's scale or minimum.
struct FieldPlan {
  std::size_t byte_offset = 0;
  /// F32, F16 or BF16, unless there is a table.
  PlainNumber number = PlainNumber::f16;
  /// For a field of one byte, the value of each bit pattern.
  const float* table = nullptr;
};

/// What the stored bits of a sub-block's code stand for: `table[bits]`, or `(bits ^ flip) * slope + addend`.
struct SubCodePlan {
  const float* table = nullptr;
  std::int32_t flip = 0;
  float slope = 1;
  float addend = 0;
};

/// Each of `groups` codes in each block, times that block's field, times `factor`.
struct SubBlockJob {
  const std::uint8_t* codes = nullptr;
  std::size_t pitch = 0;
  std::size_t groups = 0;
  const float* fields = nullptr;
  std::size_t blocks = 0;
  float factor = 1;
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

/// `Stores::streamed` is a hint, and `end_streaming` must follow it.
struct DecodeKernels {
  void (*read_fields)(const FieldPlan& plan, const std::byte* blocks, std::size_t block_bytes,
                      std::size_t count, float* values);
  void (*scale_sub_blocks)(const SubCodePlan& plan, const SubBlockJob& job, float* values);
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
