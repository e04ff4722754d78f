#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <shared_mutex>
#include <span>
#include <vector>

#include "draft/hits.hpp"
#include "llmcore/draft/memory.hpp"

namespace llmcore::drafting {

/// What is behind a `DraftMemory`: the latest text in a ring, and a hash table that counts the followers of
/// its contexts. A token that leaves the ring is taken out of the counts again.
class Memory {
 public:
  static DraftMemory create(const DraftMemoryOptions& options);
  static const Memory& behind(const DraftMemory& handle) { return *handle.memory_; }

  Memory(std::uint32_t vocab_size, std::size_t capacity);

  std::uint32_t vocab_size() const { return vocab_size_; }
  std::size_t capacity() const { return ring_.size() - longest_context; }
  std::size_t size() const { return size_; }

  Hits find(std::span<const std::int32_t> history) const;
  void remember(std::span<const std::int32_t> prompt, std::span<const std::int32_t> output);
  void add_to(DraftBuilder& builder) const;

 private:
  static constexpr std::array<std::uint32_t, 8> context_lengths{1, 2, 3, 4, 6, 9, 16, 32};
  static constexpr std::size_t longest_context = context_lengths.back();
  /// Each token may bring a new context of every length, and a quarter of the slots stay empty.
  static constexpr std::size_t slots_for(std::size_t tokens) {
    return tokens * context_lengths.size() * 4 / 3 + 1;
  }

  /// A context and its commonest followers, in order. A count never exceeds the true one, so a follower is
  /// gone by the time that its last occurrence is.
  struct alignas(32) Slot {
    std::uint64_t key : 40;
    std::uint64_t observations : 24;  ///< 0 in an empty slot.
    std::array<std::int32_t, most_followers> tokens;
    std::array<std::uint16_t, most_followers> counts;

    void count(std::int32_t token);
    void uncount(std::int32_t token);
    void swap_followers(std::size_t a, std::size_t b);
  };

  /// Of the contexts that a text ends in, shortest first.
  struct Keys {
    std::array<std::uint64_t, context_lengths.size()> items{};
    std::size_t count = 0;
  };

  /// `token_at(age)` is a token, counted back from the newest, or else no id of the vocabulary.
  template <typename TokenAt>
  Keys keys_of(const TokenAt& token_at) const;
  Keys keys_before(std::size_t place) const;
  std::size_t home_of(std::uint64_t key) const { return (key >> 8) * slots_.size() >> 32; }
  std::size_t next_slot(std::size_t slot) const { return slot + 1 == slots_.size() ? 0 : slot + 1; }
  /// The slot that holds `key`, or the empty one where it would go.
  std::size_t slot_of(std::uint64_t key) const;
  void erase(std::size_t slot);
  void push(std::uint32_t word);
  void forget_oldest();
  std::size_t oldest() const { return (end_ + ring_.size() - size_) % ring_.size(); }

  std::uint32_t vocab_size_;
  /// Held for a whole request, so that requests do not interleave in the ring.
  mutable std::mutex ring_mutex_;
  /// Behind the oldest word, it still has that word's context.
  std::vector<std::uint32_t> ring_;
  std::size_t end_ = 0;
  std::atomic<std::size_t> size_ = 0;
  /// Held for a lookup or a few tokens, so that a long request does not hold up drafts.
  mutable std::shared_mutex slots_mutex_;
  std::vector<Slot> slots_;
};

}  // namespace llmcore::drafting
