#include "draft/key_index.hpp"

#include <bit>

#include "base/error.hpp"

namespace llmcore::drafting {
namespace {

constexpr std::size_t most_hashed_keys = std::size_t{1} << 17;
constexpr std::size_t most_slots = 2 * most_hashed_keys;
constexpr std::size_t longest_probe = 128;
constexpr std::size_t keys_per_bucket = 8;

unsigned bits_of(std::uint64_t value) { return static_cast<unsigned>(std::bit_width(value)); }

}  // namespace

KeyIndex::KeyIndex(detail::KeyColumn keys) : keys_(keys) {
  if (keys.count > UINT32_MAX) {
    fail(ErrorCode::limit_exceeded, "draft table: an order holds at most {} entries, found {}", UINT32_MAX,
         keys.count);
  }
  hashed_ = keys.count <= most_hashed_keys && build_hash_table();
  if (!hashed_) build_directory();
}

/// Gives up on keys that collide far more than chance explains, so that no file can make lookups slow.
bool KeyIndex::build_hash_table() {
  const std::size_t size = std::min(std::bit_ceil(4 * keys_.count + 2), most_slots);
  shift_ = 64 - bits_of(size - 1);
  slots_.assign(size + longest_probe + 1, 0);  // Probes run past the end rather than wrap around.
  for (std::size_t i = 0; i < keys_.count; ++i) {
    const std::uint64_t hash = hash_of(keys_[i]);
    const std::size_t home = hash >> shift_;
    std::size_t slot = home;
    while (slots_[slot] != 0) ++slot;
    if (slot - home > longest_probe) return false;
    slots_[slot] = tag_of(hash) | static_cast<std::uint32_t>(i + 1);
  }
  std::size_t run = 0;
  return std::all_of(slots_.begin(), slots_.end(),
                     [&](std::uint32_t slot) { return (run = slot == 0 ? 0 : run + 1) <= longest_probe; });
}

void KeyIndex::build_directory() {
  const detail::KeyColumn keys = keys_;
  const std::uint64_t largest = keys[keys.count - 1];
  const unsigned shift = bits_of(largest) - std::min(bits_of(largest), bits_of(keys.count / keys_per_bucket));
  shift_ = shift;
  last_bucket_ = largest >> shift;
  slots_.assign(last_bucket_ + 2, 0);
  // Each key overwrites the end of its bucket, without a branch. An empty bucket then ends where the last one
  // did.
  for (std::size_t i = 0; i < keys.count; ++i)
    slots_[(keys[i] >> shift) + 1] = static_cast<std::uint32_t>(i + 1);
  std::uint32_t end = 0;
  for (std::uint32_t& slot : slots_) slot = end = std::max(end, slot);
}

}  // namespace llmcore::drafting
