#pragma once

// Blocks that run on from one row into the next give the rows different boundaries, where a kernel needs the
// same in all. So each row is kept with the whole of its first block, and meets an input shifted to match:
//
//   stored    │ a a a a │ a a b b │ b b b b │
//   shifted   │ a a a a │ a a . .
//             │ . . b b │ b b b b        this row has a *lead* of 2
//
// The leads repeat. Rows with the same one are a *phase*, and lie together in the shifted matrix.

#include <cstddef>
#include <list>
#include <vector>

#include "base/arithmetic.hpp"
#include "llmcore/quant/composite.hpp"

namespace llmcore {

/// Where the rows of a matrix lie in its shifted form.
struct RowPhases {
  /// 0 for a matrix that is not shifted.
  std::size_t count = 0;
  std::size_t block = 0;
  /// The matrix's own. Blocks start anew after every `height` rows.
  std::size_t rows = 0, columns = 0, height = 0;

  explicit operator bool() const { return count != 0; }
  bool operator==(const RowPhases&) const = default;

  std::size_t phase_of(std::size_t row) const { return row % height % count; }
  /// The columns that come before a row's own.
  std::size_t lead(std::size_t phase) const { return phase * columns % block; }
  /// Among the rows of its phase. It never falls as `row` grows.
  std::size_t place_of(std::size_t row) const {
    return row / height * divide_up(height, count) + row % height / count;
  }
  Range places_of(Range some) const { return {place_of(some.begin), place_of(some.end - 1) + 1}; }
  std::size_t phase_rows() const { return place_of(rows); }
  std::size_t shifted_row(std::size_t row) const { return phase_of(row) * phase_rows() + place_of(row); }
};

/// A copy of a weight with its rows shifted, or the weight itself where that would save no memory.
class ShiftedRows {
 public:
  /// The view is valid and not empty.
  explicit ShiftedRows(const CompositeView& view);
  ShiftedRows(const ShiftedRows&) = delete;
  ShiftedRows& operator=(const ShiftedRows&) = delete;

  const CompositeView& view() const { return view_; }
  const RowPhases& phases() const { return phases_; }

 private:
  CompositePart shifted_codes(const CompositeView& stored);
  template <class Value>
  CompositePart shifted_terms(const Value& value_at);

  CompositeView view_;
  RowPhases phases_;
  std::list<std::vector<std::byte>> memory_;
};

}  // namespace llmcore
