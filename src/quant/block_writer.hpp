#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "llmcore/quant/block_parts.hpp"

namespace llmcore {

/// The bits of every number in one block.
class BlockBits {
 public:
  explicit BlockBits(const BlockLayout& layout);

  std::vector<std::uint32_t>& operator[](BlockPart::Role role) {
    return roles_[static_cast<std::size_t>(role)];
  }
  const std::vector<std::uint32_t>& operator[](BlockPart::Role role) const {
    return roles_[static_cast<std::size_t>(role)];
  }

 private:
  std::array<std::vector<std::uint32_t>, static_cast<std::size_t>(BlockPart::Role::sums) + 1> roles_;
};

/// Puts numbers where a layout's walker finds them. Any number of threads may share one.
class BlockWriter {
 public:
  /// Takes a valid layout, and fails if two of its items share a bit.
  explicit BlockWriter(const BlockLayout& layout);

  /// Writes all of the block's bytes.
  void write(const BlockBits& bits, std::byte* block) const;
  /// Completes a block whose other numbers are in place, if its format has sums.
  void fill_sums(std::byte* block) const;

 private:
  BlockLayout layout_;
  std::optional<CodeSums> sums_;
  std::vector<BlockPart> parts_;
  /// Of every item of every part, in order.
  std::vector<std::uint32_t> addresses_;
};

}  // namespace llmcore
