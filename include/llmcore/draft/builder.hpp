#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "llmcore/base/executor.hpp"
#include "llmcore/base/result.hpp"
#include "llmcore/draft/table.hpp"

namespace llmcore {

struct DraftBuilderOptions {
  /// Required. Ids run from 0 to one less than this. At most 65535 for `ember`, and 2^31 - 1 for `native`.
  std::size_t vocab_size = 0;
  DraftTableFormat format = DraftTableFormat::native;
  /// The length of the longest context, 1 to 8. Default: 6 for `native`, 4 for `ember`.
  std::optional<std::size_t> orders{};
  /// A context is stored if it was seen at least this often. Default: 2 for `native`, 8 for `ember`.
  std::optional<std::uint64_t> min_count{};
  /// It also needs a follower with at least this share, 0 to 1. Default: 0 for `native`, 0.1 for `ember`.
  std::optional<double> min_confidence{};
  /// Drops contexts of 2 and 3 tokens that predict what a shorter one does. Only `ember` tables of at most 4
  /// orders are ever pruned.
  bool prune = true;
  /// Bytes of working memory, beyond a fixed few MiB. What does not fit goes to temporary files.
  /// Those take about 4 bytes a token, 12 to 24 more for each working thread, and the size of the table.
  std::size_t memory_limit = std::size_t{1} << 30;
  /// Where those go; empty means `TMPDIR`, or `/tmp`. They have no names, so even a killed process leaves
  /// none.
  std::string temporary_directory{};
  /// Counts several orders at once. Null means the calling thread.
  std::shared_ptr<Executor> executor{};
  /// Called with the finished part, 0 to 1, while a table is made: by one of the executor's threads at a
  /// time. Returning false ends the work with `ErrorCode::cancelled`.
  std::function<bool(double)> progress{};
  /// A `native` table keeps only the commonest follower of a context, not four. That is version 1 of the
  /// format: half the size, and worse for trees.
  bool one_follower = false;
};

/// Makes a draft table from a corpus of any size. The bytes of the table depend neither on how the corpus is
/// cut into pieces, nor on the memory limit or the executor. One thread at a time may use a builder.
class DraftBuilder {
 public:
  static Result<DraftBuilder> create(DraftBuilderOptions options);

  DraftBuilder(DraftBuilder&&) noexcept;
  DraftBuilder& operator=(DraftBuilder&&) noexcept;
  ~DraftBuilder();

  /// Copies the next piece of the corpus. An id outside the vocabulary is an error, and then none of the
  /// piece is taken. For `ember`, the id 65535 acts as `end_stream`.
  Result<void> add(std::span<const std::int32_t> tokens);
  /// The same for tokens that serve as context but are not to be predicted, such as the prompt before a
  /// reply.
  Result<void> add_context(std::span<const std::int32_t> tokens);
  /// No context reaches back across this point.
  Result<void> end_stream();

  /// Writes the table of all that was added so far. The file appears whole or not at all; `-` is
  /// standard output.
  Result<void> write_file(const std::string& path) const;
  /// Gives the same bytes to `sink`.
  Result<void> write(const DraftSink& sink) const;
  /// The same table in memory, where it does not count towards the limit.
  Result<DraftTable> build() const;

 private:
  class State;
  explicit DraftBuilder(std::unique_ptr<State> state) noexcept;

  std::unique_ptr<State> state_;
};

}  // namespace llmcore
