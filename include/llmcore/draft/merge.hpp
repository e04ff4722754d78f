#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>

#include "llmcore/base/result.hpp"
#include "llmcore/draft/table.hpp"

namespace llmcore {

struct DraftMergeOptions {
  /// Longer contexts are left out. The result has no more orders than the input with the most.
  std::size_t orders = max_draft_orders;
  /// Decides a context that several tables hold by their summed observations, rather than for the earliest
  /// table. Needs `native` tables.
  bool add_counts = false;
  /// Called with the finished part, 0 to 1. Returning false ends the work with `ErrorCode::cancelled`.
  std::function<bool(double)> progress{};
  /// What errors call each table, such as its path. The default is its number.
  std::span<const std::string> names{};
};

/// Writes the union of `tables`, which must agree in format and vocabulary size and come in order of
/// priority. The file appears whole or not at all; `-` is standard output. Takes little memory beyond the
/// tables. The result has the latest version among them.
Result<void> merge_draft_tables(std::span<const DraftTable> tables, const std::string& path,
                                const DraftMergeOptions& options = {});
/// Gives the same bytes to `sink`.
Result<void> merge_draft_tables(std::span<const DraftTable> tables, const DraftSink& sink,
                                const DraftMergeOptions& options = {});

}  // namespace llmcore
