#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "quant/block_writer.hpp"
#include "quant/group_search.hpp"

namespace llmcore {

/// A group's scale or offset as a block stores it: a field for the block, times a code for the group.
class Factors {
 public:
  Factors(const std::optional<Field>& field, const std::optional<Code>& code);

  /// The signs that a product can have.
  ScaleSigns signs() const;
  /// Whether the groups of a block must all take the same one.
  bool share_sign() const { return codes_.size() > 1 && (codes_.lowest() >= 0 || codes_.highest() <= 0); }
  /// Fails unless a product can be as large as `value`.
  void require_reach(double value, std::string_view what) const;
  /// The field with which the codes come nearest to `targets`.
  Stored choose_field(std::span<const double> targets) const;

  struct Choice {
    Stored field{};
    Stored code{};

    float value() const { return field.value * code.value; }
  };
  struct Choices {
    std::array<Choice, 3> items{};
    std::size_t count = 0;
  };
  /// What a group could store for `target`: the nearest, and then its neighbours if they are worth trying.
  /// Only a lone group may have another field than `field`.
  Choices near(double target, Stored field, bool lone_group) const;

 private:
  bool is_coarse(double value) const;
  double mismatch(std::span<const double> targets, double field) const;

  FieldValues field_;
  Levels codes_;
  bool coarse_field_ = false;
  std::string name_;
};

/// Chooses the codes and scales of any valid layout. Any number of threads may share one.
class BlockEncoder {
 public:
  explicit BlockEncoder(const BlockLayout& layout);

  /// What one thread works in.
  struct Scratch {
    explicit Scratch(const BlockLayout& layout);

    /// The block's values divided by `unit`, a power of two that brings the largest near 1.
    std::vector<float> values;
    double unit = 1;
    /// What each group would like: its scale, and its offset over `min_multiplier`. They are not divided by
    /// `unit`.
    std::vector<double> scales;
    std::vector<double> mins;
    ScaleSigns signs{};
    BlockBits bits;
  };

  /// Encodes one block of finite values.
  void encode(std::span<const float> values, std::byte* block, Scratch& scratch) const;

 private:
  std::span<const float> group_values(const Scratch& scratch, std::size_t group) const;
  ScaleSigns choose_signs(std::span<const float> values) const;
  void fit_group(Scratch& scratch, std::size_t group, std::optional<double> offset) const;
  Stored fit_groups(Scratch& scratch) const;
  void settle_group(Scratch& scratch, std::size_t group, Stored d, Stored m) const;

  BlockLayout layout_;
  BlockWriter writer_;
  Factors scale_;
  Factors min_;
  GroupSearch search_;
};

}  // namespace llmcore
