#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "draft/build/spool.hpp"
#include "draft/table/native_format.hpp"
#include "llmcore/draft/table.hpp"

namespace llmcore::drafting {

/// A table before it is written.
struct TableContents {
  /// Starts with no entries. All orders together keep up to `memory` bytes in memory.
  TableContents(DraftTableFormat table_format, bool runners_up, std::size_t vocabulary,
                std::size_t order_count, std::uint64_t memory, const std::string& directory);

  DraftTableFormat format;
  bool with_runners_up;
  std::uint32_t vocab_size;
  /// The entries of each order, from order 1, by increasing key, as `push_entry` leaves them.
  std::vector<Spool<Entry>> orders;
};

using ByteSink = std::function<void(std::span<const std::byte>)>;

/// Gives the bytes of the table to `sink`, a piece at a time.
void write_table(const TableContents& contents, const ByteSink& sink);

/// Makes a file of what `write` gives to its sink. A path that cannot be written fails before `write` starts.
void write_whole_file(const std::string& path, const std::function<void(const ByteSink&)>& write);

/// Throws the errors of a host's sink, which it borrows.
ByteSink throwing(const DraftSink& sink);

}  // namespace llmcore::drafting
