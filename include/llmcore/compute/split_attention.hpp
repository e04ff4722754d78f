#pragma once

#include <cstddef>
#include <span>

#include "llmcore/base/result.hpp"
#include "llmcore/compute/attention.hpp"

namespace llmcore {

class Backend;

/// Attention on the CPU, for threads that the host runs itself. The work is cut into any number of parts:
///
///     split.attend(i, n, scratch);   // for each i below n, in any order or at once
///     // the host's barrier
///     split.join(i, n, scratch);     // likewise
///
/// The bits are those of `CommandList::attend`. No call that succeeds allocates, locks or waits. The object
/// is immutable, so threads may share one or each create an equal one.
class SplitAttention {
 public:
  static constexpr std::size_t max_parts = 1 << 16;

  /// The buffers are borrowed, or come from `backend`, which is a CPU.
  static Result<SplitAttention> create(const Backend& backend, const Attention& attention);

  /// The size of the one scratch that all parts share, at any alignment and with any contents. It reads no
  /// buffer, and is enough for fewer parts too.
  std::size_t scratch_bytes(std::size_t parts) const;

  Result<void> attend(std::size_t part, std::size_t parts, std::span<std::byte> scratch) const;

  /// Joins the pieces of a context that was split. The output is whole when every part has returned.
  Result<void> join(std::size_t part, std::size_t parts, std::span<std::byte> scratch) const;

 private:
  SplitAttention() = default;

  Attention attention_;
  int instruction_set_ = 0;
};

}  // namespace llmcore
