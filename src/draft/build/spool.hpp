#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "io/system/scratch_space.hpp"

namespace llmcore::drafting {

/// A list of plain values that may outgrow its memory: written at the end, and read in order.
template <typename T>
class Spool {
 public:
  static constexpr std::size_t block_length = 4096;

  Spool(std::uint64_t memory, std::string directory) : space_(memory, std::move(directory)) {}

  std::uint64_t size() const { return space_.size() / sizeof(T); }
  void append(std::span<const T> values) { space_.append(std::as_bytes(values)); }
  void push(const T& value) { append({&value, 1}); }
  void truncate(std::uint64_t size) noexcept { space_.truncate(size * sizeof(T)); }

  /// Makes `out` the values from `first` on, at most `most` of them.
  void read(std::uint64_t first, std::size_t most, std::vector<T>& out) const {
    out.resize(std::min<std::uint64_t>(most, size() - first));
    space_.read_at(first * sizeof(T), std::as_writable_bytes(std::span(out)));
  }

  /// Calls `visit` with each span of at most `block_length` values.
  template <typename Visit>
  void for_each_block(const Visit& visit) const {
    std::vector<T> block;
    for (std::uint64_t first = 0; first < size(); first += block.size()) {
      read(first, block_length, block);
      visit(std::span<const T>(block));
    }
  }

 private:
  ScratchSpace space_;
};

}  // namespace llmcore::drafting
