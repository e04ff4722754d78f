#pragma once

// Weights of several tensors with random bytes, for tests and benchmarks.

#include <algorithm>
#include <list>
#include <vector>

#include "base/arithmetic.hpp"
#include "llmcore/quant/composite.hpp"
#include "support/random_matrix.hpp"

namespace llmcore::test {

/// Owns the bytes of a view, whose parts the caller describes one by one.
class RandomComposite {
 public:
  RandomComposite(std::size_t rows, std::size_t columns, std::size_t matrices = 1, std::uint64_t seed = 1)
      : view{.rows = rows * matrices, .columns = columns, .matrices = matrices}, random_(seed) {}
  RandomComposite(RandomComposite&&) = default;

  /// Gives a part its strides and its bytes, in which floats are small and finite. With `interleaved`, the
  /// words of its streams alternate. Set any groups first.
  CompositePart filled(CompositePart part, bool interleaved = false, bool by_group = true) {
    using Streams = CompositePart::Streams;
    const std::size_t height = view.rows / view.matrices;
    const std::size_t width = by_group && view.group_of_column ? view.groups : view.columns;
    std::size_t streams = (height - 1) / part.tile_rows + 1;
    std::size_t items = (width - 1) / part.tile_columns + 1;
    if (part.streams == Streams::columns) std::swap(streams, items);
    if (part.streams == Streams::flat) streams = 1, items = (height * width - 1) / part.tile_columns + 1;
    const std::size_t bits = part.number.bits();
    if (part.order != CompositePart{}.order) items = round_up(items, 8);
    const std::size_t words = part.crosses_words ? divide_up(items * bits, 32) : divide_up(items, 32 / bits);
    part.stream_stride = interleaved ? 4 : 4 * words;
    part.word_stride = interleaved ? 4 * streams : 4;
    part.matrix_stride = 4 * words * streams;
    std::vector<std::byte>& bytes = memory_.emplace_back(view.matrices * part.matrix_stride);
    random_.fill(bytes);
    if (!part.number.is_integer() && bits >= 8)
      fill_tame(part.number, bytes.data(), bytes.size() * 8 / bits, random_);
    part.bytes = bytes;
    return part;
  }

  void set_codes(const CompositePart& part, bool interleaved = false) {
    view.codes = filled(part, interleaved, false);
  }

  /// Groups of `size` columns, or with 0 a few of unequal sizes, all over the row.
  void scatter_groups(std::size_t size) {
    view.groups = size == 0 ? 5 : divide_up(view.columns, size);
    std::vector<std::int32_t> groups(view.columns);
    for (std::size_t i = 0; i < groups.size(); ++i) {
      groups[i] = static_cast<std::int32_t>(size == 0 ? random_.below(4) : i / size);
      std::swap(groups[i], groups[random_.below(i + 1)]);
    }
    view.group_of_column = {.bytes = kept<std::int32_t>(groups), .number = numbers::signed_integer(32)};
  }

  template <typename T>
  std::span<const std::byte> kept(std::span<const T> values) {
    const std::span<const std::byte> bytes = std::as_bytes(values);
    return memory_.emplace_back(bytes.begin(), bytes.end());
  }

  std::size_t stored_bytes() const {
    std::size_t size = 0;
    for (const auto& bytes : memory_) size += bytes.size();
    return size;
  }

  CompositeView view;

 private:
  Random random_;
  std::list<std::vector<std::byte>> memory_;
};

/// The code of the nearest value, among the finite ones of a number of 8 bits, for each of `values`.
inline std::vector<std::uint8_t> nearest_codes(const NumberLayout& number, std::span<const float> values) {
  std::vector<float> magnitudes;
  for (unsigned code = 0; code < 128 && std::isfinite(to_float(number, code)); ++code)
    magnitudes.push_back(to_float(number, code));
  std::vector<std::uint8_t> codes;
  for (const float value : values) {
    auto above = std::lower_bound(magnitudes.begin() + 1, magnitudes.end() - 1, std::abs(value));
    if (*above + above[-1] > 2 * std::abs(value)) --above;
    const auto code = static_cast<std::uint8_t>(above - magnitudes.begin());
    codes.push_back(code | (value < 0 && code != 0 ? 0x80 : 0));
  }
  return codes;
}

}  // namespace llmcore::test
