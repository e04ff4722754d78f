#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "llmcore/base/result.hpp"

namespace llmcore {

class DraftBuilder;

namespace drafting {
class Memory;
}

struct DraftMemoryOptions {
  /// Required. Ids run from 0 to one less than this, which is at most 2^31 - 1.
  std::size_t vocab_size = 0;
  /// At least 16 KiB, and taken at once. A token takes about 350 bytes, and at most 2^24 - 1 are kept.
  std::size_t memory_limit = std::size_t{64} << 20;
};

/// The outputs of the latest finished requests, for drafters to draw on. Copies share one memory, and any
/// number of threads may use it at once. Drafts, and so the speed of a reply, reveal what it holds: share it
/// only among users who may read each other's text.
class DraftMemory {
 public:
  static Result<DraftMemory> create(const DraftMemoryOptions& options);

  // Moving would leave an object without a memory, so a move copies.
  DraftMemory(const DraftMemory&) = default;
  DraftMemory& operator=(const DraftMemory&) = default;

  /// Learns to predict `output`, and forgets the oldest tokens to make room. Of `prompt`, which may be empty,
  /// only the last 32 tokens are kept, as context. Ids outside the vocabulary are gaps in the text. Does not
  /// allocate.
  Result<void> remember(std::span<const std::int32_t> prompt, std::span<const std::int32_t> output);

  std::size_t vocab_size() const noexcept;
  /// The most tokens that it holds. The end of a request and each token kept of its prompt count as one.
  std::size_t capacity() const noexcept;
  /// How many it holds now.
  std::size_t size() const noexcept;

  /// Saves a native table of every context that it holds, as `DraftBuilder::write_file` does.
  Result<void> write_file(const std::string& path) const;
  /// Gives the text that it holds to `builder`, for a table with other options or more text.
  Result<void> add_to(DraftBuilder& builder) const;

 private:
  friend class drafting::Memory;
  explicit DraftMemory(std::shared_ptr<drafting::Memory> memory) : memory_(std::move(memory)) {}

  std::shared_ptr<drafting::Memory> memory_;
};

}  // namespace llmcore
