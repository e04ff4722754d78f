#pragma once

// The values that codes and fields can hold, for those who write blocks.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "llmcore/quant/block_layout.hpp"

namespace llmcore {

/// A number as a block holds it.
struct Stored {
  float value = 1;
  std::uint32_t bits = 0;
};

/// The distinct finite values of a code of at most 8 bits, ascending.
class Levels {
 public:
  /// The factor 1, of a code that a layout lacks.
  Levels() : levels_(1) {}
  static Levels of_code(const Code& code);
  /// ggml's products negate plain int8 codes, so its quantizers leave out -128.
  static Levels of_elements(const BlockLayout& layout, bool without_least_int8);

  std::size_t size() const { return levels_.size(); }
  const Stored& operator[](std::size_t index) const { return levels_[index]; }
  double lowest() const { return levels_.front().value; }
  double highest() const { return levels_.back().value; }
  double largest_magnitude() const { return -lowest() > highest() ? -lowest() : highest(); }
  /// The mean distance between levels, or 1 if there is only one.
  double spacing() const { return spacing_; }
  bool is_even() const { return is_even_; }

  /// The index of the level nearest to `value`. Of two as near, the one with even bits.
  std::size_t nearest(double value) const;
  /// That level's value, but either of two as near, and quicker.
  double nearest_value(double value) const {
    if (!is_even_) return levels_[nearest(value)].value;
    const double steps = (std::clamp(value, lowest(), highest()) - lowest()) * inverse_spacing_;
    // NOLINTNEXTLINE(bugprone-incorrect-roundings): `steps` is not negative, and a tie may go either way.
    return lowest() + static_cast<int>(steps + 0.5) * spacing_;
  }

 private:
  explicit Levels(std::vector<Stored> levels);

  std::vector<Stored> levels_;
  double spacing_ = 1;
  double inverse_spacing_ = 1;
  bool is_even_ = true;
};

/// Rounds to the number of a field.
class FieldValues {
 public:
  /// The factor 1, of a field that a layout lacks.
  FieldValues() = default;
  explicit FieldValues(const NumberLayout& number);

  double lowest() const { return wide_ ? -highest() : levels_.lowest(); }
  double highest() const;

  /// The finite value nearest to `value`, or the one `step` places further from zero. For an 8-bit number a
  /// step is upwards.
  Stored nearest(double value, int step = 0) const;
  /// The same, or nothing if `value` is not finite or rounds to beyond the ends.
  std::optional<Stored> fitting(float value) const;

 private:
  /// F16, BF16 or F32. Narrower numbers are listed in `levels_`.
  std::optional<NumberLayout> wide_;
  Levels levels_;
  bool has_minus_zero_ = false;
};

}  // namespace llmcore
