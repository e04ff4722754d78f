#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "llmcore/base/executor.hpp"
#include "llmcore/base/result.hpp"
#include "llmcore/engram/row.hpp"
#include "llmcore/quant/format.hpp"

namespace llmcore {

namespace engram {
class TableFile;
}

/// Where a table's rows lie, and how they are stored.
struct EngramTableSource {
  std::string path{};
  /// Bytes from the start of the file to row 0.
  std::uint64_t offset = 0;
  std::uint64_t rows = 0;
  /// Values in a row, at most 8192.
  std::size_t width = EngramRow::width;
  /// Plain numbers or a block format. Without one, each row is an `EngramRow`.
  std::optional<Format> format{};
  /// Multiplies every decoded value: the table's own scale, if it is stored apart.
  float factor = 1;
};

/// How a table reads. The first two give way to what the system allows.
enum class EngramIo {
  direct,      ///< O_DIRECT or overlapped reads, in flight together, which bypass the page cache.
  pread,       ///< Preads: under F_NOCACHE on macOS, dropping their pages on Linux, cached on Windows.
  page_cache,  ///< Rows stay in the page cache, for tables whose busy rows fit in spare memory.
};

struct EngramTableOptions {
  EngramIo io = EngramIo::direct;
  /// The memory that one call may use: 192 KiB for reads in flight, and 4 bytes for each id of the window
  /// in which repeated rows are read once. That window never shrinks below 1,024 tokens.
  std::size_t memory_limit = std::size_t{384} << 10;
  /// Whose kernels decode rows: "cpu" for the best, or a name like "cpu:avx2".
  std::string backend = "cpu";
};

/// Which ids `EngramTable::read_batch` takes: `columns` of them for each token, `stride` ids apart.
struct EngramBatch {
  std::size_t tokens = 0;
  std::size_t columns = 0;
  /// At least `columns`. The layout's `ids_per_token()` walks one layer of the hasher's output.
  std::size_t stride = 0;
};

/// One layer's rows, left on disk: the file is never mapped and no row is kept. Cheap to copy; any number
/// of threads may read at once. It starts no threads, and reads stop allocating once warm.
///
/// A read checks its sizes and ids first, and then has written nothing. After an `io` error, or an
/// `invalid_data` error for an invalid row, the output is unspecified. Errors name the row.
/// `system_error` is `EDOM` for a row with a NaN or an overflow, `EIO` if the file has shrunk, and otherwise
/// that of the read. Closing a table that has made direct reads takes Linux some tens of milliseconds.
class EngramTable {
 public:
  /// Opens a descriptor of its own, and checks that the file holds the rows.
  static Result<EngramTable> open(const EngramTableSource& source, const EngramTableOptions& options = {});

  /// Opens a table of `EngramRow`s.
  static Result<EngramTable> open(const std::string& path, std::uint64_t offset, std::uint64_t rows,
                                  const EngramTableOptions& options = {}) {
    return open({.path = path, .offset = offset, .rows = rows}, options);
  }

  // Moving would leave an object without a table, so a move copies.
  EngramTable(const EngramTable&) = default;
  EngramTable& operator=(const EngramTable&) = default;

  const EngramTableSource& source() const noexcept;
  /// The way of reading now in use.
  EngramIo io() const noexcept;

  /// Decodes the rows `ids`, in that order, to the front of `values`.
  Result<void> read(std::span<const std::uint32_t> ids, std::span<float> values) const;

  /// Decodes rows to the front of `values` as [token][column][width]. Reads each distinct row once within
  /// a window of 1,024 tokens or more, many at a time. `executor` shares out the work unless `io()` is
  /// `direct`; on macOS it is what keeps several uncached reads in flight.
  Result<void> read_batch(std::span<const std::uint32_t> ids, const EngramBatch& batch,
                          std::span<float> values, Executor* executor = nullptr) const;

 private:
  friend class engram::TableFile;
  explicit EngramTable(std::shared_ptr<const engram::TableFile> file) : file_(std::move(file)) {}

  std::shared_ptr<const engram::TableFile> file_;
};

}  // namespace llmcore
