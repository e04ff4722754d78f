#include "draft/history.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.hpp"
#include "llmcore/draft/detail/table_layout.hpp"

namespace llmcore::drafting {
namespace {

constexpr std::size_t first_capacity = 256;
constexpr std::int32_t filler = -1;
/// A match at this level is long enough to count as the start of a copy.
constexpr std::size_t copy_level = 3;
/// A broken copy is forgotten after this many tokens.
constexpr std::uint16_t longest_gap = 255;

constexpr std::uint64_t radix = detail::golden_gamma;
constexpr std::array<std::uint64_t, History::levels> radix_powers = [] {
  std::array<std::uint64_t, History::levels> powers{};
  for (std::size_t level = 0; level < powers.size(); ++level) {
    powers[level] = 1;
    for (std::size_t i = 0; i < History::level_lengths[level]; ++i) powers[level] *= radix;
  }
  return powers;
}();

std::uint64_t extended(std::uint64_t hash, std::int32_t token) {
  return hash * radix + static_cast<std::uint32_t>(token) + 1;
}

}  // namespace

History::History() { grow(first_capacity); }

void History::grow(std::size_t count) {
  if (count > max_size - size_) {
    fail(ErrorCode::limit_exceeded, "the history holds at most {} tokens, got {} more after {}", max_size,
         count, size_);
  }
  const std::size_t capacity = std::bit_ceil(size_ + count);
  std::vector<std::uint32_t> slots(levels * 2 * capacity);
  tokens_.resize(padding + capacity, filler);
  records_.resize(capacity + 1);
  slots_ = std::move(slots);
  slot_bits_ = static_cast<unsigned>(std::bit_width(capacity));
  for (std::uint32_t position = 1; position <= size_; ++position) link(position);
}

/// The slot that holds the suffix ending at `end`, or the empty one where it would go.
inline std::size_t History::find_slot(std::size_t level, std::uint64_t hash, const std::int32_t* end) const {
  const std::size_t first = level << slot_bits_;
  const std::size_t mask = (std::size_t{1} << slot_bits_) - 1;
  const std::ptrdiff_t length = level_lengths[level];
  for (std::size_t i = (hash ^ hash >> 32) * radix >> (64 - slot_bits_);; i = (i + 1) & mask) {
    const std::uint32_t held = slots_[first + i];
    if (held == 0) return first + i;
    std::int32_t difference = 0;
    for (std::ptrdiff_t back = -length; back < 0; ++back) difference |= at(held)[back] ^ end[back];
    if (difference == 0) return first + i;
  }
}

inline std::size_t History::slot_of(std::uint32_t position, std::size_t level) const {
  const std::uint64_t before = records_[position - level_lengths[level]].hash;
  return find_slot(level, records_[position].hash - before * radix_powers[level], at(position));
}

void History::link(std::uint32_t position) {
#pragma GCC unroll 8
  for (std::size_t level = 0; level < levels; ++level) {
    const bool fits = position >= level_lengths[level];
    records_[position].previous[level] = fits ? std::exchange(slots_[slot_of(position, level)], position) : 0;
  }
}

/// The state of the copy after the newest token.
History::Copy History::follow_copy(Copy before) const {
  const bool active = before.source != 0;
  if (active && before.gap == 0 && *at(before.source) == *at(size_ - 1)) {
    return {before.source + 1, static_cast<std::uint16_t>(std::min(before.length + 1, UINT16_MAX)), 0};
  }
  for (std::size_t level = levels - 1; level >= copy_level; --level) {
    if (const std::uint32_t source = previous(size_, level)) {
      return {source, static_cast<std::uint16_t>(level_lengths[level]), 0};
    }
  }
  if (!active || before.gap == longest_gap) return {};
  return {before.source, before.length, static_cast<std::uint16_t>(before.gap + 1)};
}

void History::push(std::int32_t token) noexcept {
  const Record& before = records_[size_];
  tokens_[padding + size_] = token;
  Record& record = records_[++size_];
  record.hash = extended(before.hash, token);
  link(size_);
  record.repeats = repeats(record.previous[0]) + 1;
  record.copy = follow_copy(before.copy);
}

void History::truncate(std::size_t size) noexcept {
  for (; size_ > size; --size_) {
#pragma GCC unroll 8
    for (std::size_t level = 0; level < levels; ++level) {
      if (size_ >= level_lengths[level]) slots_[slot_of(size_, level)] = previous(size_, level);
    }
  }
}

std::uint32_t History::after_latest(std::int32_t token) const {
  return slots_[find_slot(0, extended(0, token), &token + 1)];
}

}  // namespace llmcore::drafting
