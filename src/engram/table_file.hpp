#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/pool.hpp"
#include "engram/row_decoder.hpp"
#include "io/records/record_file.hpp"
#include "llmcore/engram/table.hpp"

namespace llmcore::engram {

/// Some columns of some tokens' row ids, and where their values go.
struct RowRequest {
  static constexpr std::size_t max_columns = std::size_t{1} << 16;

  const std::uint32_t* ids = nullptr;
  std::size_t tokens = 0;
  std::size_t columns = 0;
  std::size_t id_stride = 0;
  float* values = nullptr;
  /// Floats from one token's first row to the next token's.
  std::size_t value_stride = 0;
};

/// The number of tokens in the output of a hasher. Fails unless it is whole.
std::size_t count_tokens(std::span<const std::uint32_t> row_ids, std::size_t ids_per_token);

/// Fails unless `values` has room for `rows` rows of `width` floats.
void require_room(std::span<const float> values, std::size_t rows, std::size_t width);

/// What an `EngramTable` is a handle to.
class TableFile {
 public:
  static constexpr std::size_t max_width = 8192;

  TableFile(const EngramTableSource& source, const EngramTableOptions& options,
            std::shared_ptr<const RecordCalls> calls);

  static EngramTable open(const EngramTableSource& source, const EngramTableOptions& options,
                          std::shared_ptr<const RecordCalls> calls = RecordCalls::system());
  static const TableFile& of(const EngramTable& table) { return *table.file_; }

  const EngramTableSource& source() const { return source_; }
  RecordFile::Method method() const { return records_.method(); }

  /// Fails if an id is not a row of this table. The reads below trust that this has passed.
  void check_ids(const RowRequest& request) const;

  void read(const RowRequest& request, Executor* executor = nullptr) const;

  /// Tries to answer from the page cache without waiting. After false, `read` has all of it to do.
  bool read_cached(const RowRequest& request) const;

 private:
  void read_window(const RowRequest& window, Executor* executor) const;

  EngramTableSource source_;
  RowDecoder decoder_;
  RecordFile records_;
  std::size_t window_ids_;
  mutable Pool<std::vector<std::uint32_t>> orders_;
};

}  // namespace llmcore::engram
