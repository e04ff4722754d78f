#pragma once

// The bytes and keys of the native format, as docs/draft-table-format.md describes them.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "draft/hits.hpp"
#include "llmcore/draft/detail/table_layout.hpp"

namespace llmcore::drafting {

inline constexpr std::string_view native_magic = "LLMDRAFT";
/// Version 1 has one follower of each context. Version 2 adds its `RunnersUp`.
inline constexpr std::uint32_t native_version = 2;
inline constexpr std::uint32_t native_id_limit = INT32_MAX;

struct NativeHeader {
  std::array<char, 8> magic{};
  std::uint32_t version = native_version;
  std::uint32_t vocab_size = 0;
  std::uint32_t orders = 0;
  std::array<std::uint32_t, 3> reserved{};
  std::array<std::uint64_t, max_draft_orders> counts{};
};
static_assert(sizeof(NativeHeader) == 96);

/// A context and its commonest follower: a record of the native format, and the form in which entries of
/// either format travel to the writer.
struct Entry {
  static constexpr std::uint64_t most_observations = (1 << 24) - 1;

  std::uint64_t key = 0;
  std::uint32_t token = 0;
  std::uint32_t evidence = 0;

  static Entry of(std::uint64_t key, std::uint32_t token, std::uint8_t confidence,
                  std::uint64_t observations) {
    return {key, token,
            static_cast<std::uint32_t>(std::min(observations, most_observations) << 8 | confidence)};
  }

  /// The follower's share of the observations, in 255ths.
  std::uint8_t confidence() const { return static_cast<std::uint8_t>(evidence); }
  std::uint32_t observations() const { return evidence >> 8; }
};
static_assert(sizeof(Entry) == 16);

/// The next commonest followers of a context, which come after its `Entry`.
struct RunnersUp {
  std::array<std::uint32_t, most_followers - 1> tokens{};
  std::array<std::uint8_t, most_followers - 1> confidences{};
  std::uint8_t count = 0;
};
static_assert(sizeof(RunnersUp) == 16);

constexpr std::size_t native_entry_bytes(std::uint32_t version) {
  return sizeof(Entry) + (version == 1 ? 0 : sizeof(RunnersUp));
}

/// Turns tokens, given newest first, into the keys of ever longer contexts.
class NativeHasher {
 public:
  constexpr std::uint64_t extend(std::size_t /*order*/, std::uint64_t token) noexcept {
    state_ = (state_ + token + 1) * detail::golden_gamma;
    return detail::split_mix(state_);
  }

 private:
  std::uint64_t state_ = 0;
};

inline Entry native_entry(const detail::OrderBlock& block, std::size_t i) {
  return detail::load_unaligned<Entry>(block.keys.address(i));
}

inline bool has_runners_up(const detail::OrderBlock& block) { return block.keys.stride > sizeof(Entry); }

/// None in a block of version 1 or of `EMBERDT1`.
inline RunnersUp runners_up(const detail::OrderBlock& block, std::size_t i) {
  if (!has_runners_up(block)) return {};
  return detail::load_unaligned<RunnersUp>(block.keys.address(i) + sizeof(Entry));
}

/// Checks the header against the size of `bytes`, and the checksum.
detail::TableLayout read_native_layout(std::span<const std::byte> bytes, std::size_t expected_vocabulary);

/// Checks the keys and tokens of one order.
void check_native_order(const detail::TableLayout& layout, std::size_t order);

}  // namespace llmcore::drafting
