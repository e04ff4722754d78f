#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "llmcore/base/result.hpp"
#include "llmcore/draft/constants.hpp"

namespace llmcore {

namespace drafting {
class Table;
}

/// How a draft table is stored; docs/draft-table-format.md gives the bytes.
enum class DraftTableFormat {
  native,  ///< 32-bit ids, the number of observations of each context, a version and a checksum.
  ember,   ///< ember.cpp's `EMBERDT1`: 16-bit ids.
};

constexpr std::string_view to_string(DraftTableFormat format) noexcept {
  return format == DraftTableFormat::native ? "native" : "ember";
}

/// Receives the bytes of a new table in order, a piece at a time. An error ends the work, and is passed on.
using DraftSink = std::function<Result<void>(std::span<const std::byte>)>;

/// The likeliest next token for each common context of a corpus, in either format. A table never changes:
/// copies share it, and any number of threads may use it.
/// An order has fewer than 2^32 entries. The index that is built beside the bytes takes a byte an entry, or 4
/// to 20 in a table of up to two million entries.
class DraftTable {
 public:
  /// Maps and checks a file. A `vocab_size` other than 0 must equal the table's. The file may be deleted
  /// or replaced while the table lives, but not changed in place.
  static Result<DraftTable> open(const std::string& path, std::size_t vocab_size = 0);
  /// The same for bytes of any alignment. They are borrowed, and must outlive the table, its copies and its
  /// drafters, which all keep `owner` alive.
  static Result<DraftTable> from_bytes(std::span<const std::byte> bytes, std::size_t vocab_size = 0,
                                       std::shared_ptr<const void> owner = {});
  static void from_bytes(const std::vector<std::byte>&& temporary, std::size_t vocab_size = 0) = delete;
  /// The format that a file's first 8 bytes or more claim. The error says what the file is instead.
  static Result<DraftTableFormat> format_of(std::span<const std::byte> start);

  // Moving would leave an object without a table, so a move copies.
  DraftTable(const DraftTable&) = default;
  DraftTable& operator=(const DraftTable&) = default;

  DraftTableFormat format() const noexcept;
  /// Of the format: 1 or 2 for `native`, and 1 for `ember`.
  std::uint32_t version() const noexcept;
  std::size_t vocab_size() const noexcept;
  /// The length in tokens of the longest context, 1 to 8.
  std::size_t orders() const noexcept;
  /// The number of contexts in all orders.
  std::uint64_t entries() const noexcept;
  /// The number of contexts of `order` tokens; 0 for an order that the table lacks.
  std::uint64_t entries(std::size_t order) const noexcept;
  /// The table as it is stored. Valid while the table or a copy lives.
  std::span<const std::byte> bytes() const noexcept;

  /// Writes up to `out.size()` tokens that may follow `history` and returns how many. The draft ends before
  /// the token that would take the product of the confidences below `theta`. `history` may hold any ids. Does
  /// not allocate, and fails only if `theta` is NaN.
  Result<std::size_t> draft(std::span<const std::int32_t> history, std::span<std::int32_t> out,
                            double theta = default_table_theta) const;

 private:
  friend class drafting::Table;
  explicit DraftTable(std::shared_ptr<const drafting::Table> table) : table_(std::move(table)) {}

  std::shared_ptr<const drafting::Table> table_;
};

}  // namespace llmcore
