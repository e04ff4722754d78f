#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "llmcore/base/result.hpp"
#include "llmcore/engram/table.hpp"

namespace llmcore {

struct EngramReaderOptions {
  /// The most threads that it starts, up to 256. With 0, or if the system gives none, `start` does the
  /// reading itself.
  std::size_t threads = 4;
  /// The columns to read, in the order that they are to be written. Empty means all.
  std::vector<std::uint32_t> columns{};
};

/// Fetches the rows of a token, or of a few, while the engine runs the layers before them. It keeps its
/// tables alive, and belongs to one thread at a time. Calls stop allocating once warm.
class EngramReader {
 public:
  /// `tables` has one table per layer, all of one width. `columns` is the layout's `columns()`.
  static Result<EngramReader> create(std::span<const EngramTable> tables, std::size_t columns,
                                     const EngramReaderOptions& options = {});

  /// A reader that was moved from can only be assigned to or destroyed.
  EngramReader(EngramReader&&) noexcept;
  EngramReader& operator=(EngramReader&&) noexcept;
  /// Completes a request that was started, and writes nothing afterwards.
  ~EngramReader();

  /// The threads that it has.
  std::size_t threads() const noexcept;
  /// The floats that `start` writes for each token.
  std::size_t values_per_token() const noexcept;

  /// Starts to decode rows to the front of `values` as [token][layer][chosen column][width].
  /// `row_ids` is the hasher's whole output for one or more tokens, and is copied. `values` is borrowed
  /// until every layer has been waited for, or the reader is destroyed.
  ///
  /// Fails with `busy` until every layer of the last request has been waited for, so that no error is
  /// lost. A refused call changes nothing.
  Result<void> start(std::span<const std::uint32_t> row_ids, std::span<float> values);

  /// Blocks until the rows of `layer`, an index into the tables, are written, and reports that layer's
  /// error. Layers may be waited for in any order, and again with the same result.
  Result<void> wait(std::size_t layer);

  /// Waits for every layer, and reports the error of the first that failed.
  Result<void> wait_all();

 private:
  class State;
  explicit EngramReader(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace llmcore
