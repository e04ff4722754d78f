#pragma once

// The two operations of a layer's attention. docs/transformer.md shows how they fit together.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <span>
#include <vector>

#include "llmcore/compute/buffer.hpp"
#include "llmcore/compute/precision.hpp"

namespace llmcore {

/// A vector of queries is `queries` heads of `width` values, end to end, and one of keys or values is `keys`
/// heads. Each key head serves `queries / keys` neighbouring query heads, which must be a whole number.
struct Heads {
  static constexpr std::size_t max_width = 1024;  ///< On a GPU. The CPU takes 16 times as many values.

  std::size_t queries = 0;
  std::size_t keys = 0;
  std::size_t width = 0;
};

enum class CacheType {
  f32,
  f16,  ///< Two numbers to an element of the buffer, the first in its low half. Heads have an even width.
};

/// One layer's keys and values, with a vector of each in every slot. They may interleave in one buffer.
struct KeyValueCache {
  Buffer<float> keys{};
  Buffer<float> values{};
  std::size_t slots = 0;
  CacheType type = CacheType::f32;
};

/// The elements of a cache's buffer that one vector of keys, or of values, takes.
constexpr std::size_t slot_elements(const Heads& heads, CacheType type) {
  return heads.keys * heads.width / (type == CacheType::f16 ? 2 : 1);
}

enum class RopePairing {
  neighbours,  ///< Pair i is values 2i and 2i + 1 of a head.
  halves,      ///< Pair i is values i and i + `pairs`.
};

/// Rotary position embedding: a pair (x, y) becomes (x cos a - y sin a, x sin a + y cos a), where a is the
/// position times the pair's frequency. Values of a head beyond the pairs stay as they are.
struct Rope {
  /// Zero for no rotation.
  std::size_t pairs = 0;
  RopePairing pairing = RopePairing::neighbours;
  /// Two words for each pair, from `rope_frequencies`.
  Buffer<std::int32_t> frequencies{};
  /// One for each vector, read as unsigned.
  Buffer<std::int32_t> positions{};
};

/// Converts finite frequencies from radians a position to 64-bit fractions of a turn, low word first. Whole
/// turns then drop out of an integer product, so an angle is as accurate at position 1,000,000 as at 1.
inline std::vector<std::int32_t> rope_frequencies(std::span<const double> radians) {
  std::vector<std::int32_t> words;
  for (const double frequency : radians) {
    const double turns = std::fmod(std::abs(frequency) / (2 * std::numbers::pi), 1.0);
    const auto magnitude = static_cast<std::uint64_t>(std::ldexp(turns, 64));
    const std::uint64_t fraction = frequency < 0 ? 0 - magnitude : magnitude;
    words.push_back(static_cast<std::int32_t>(fraction));
    words.push_back(static_cast<std::int32_t>(fraction >> 32));
  }
  return words;
}

/// What comes between a layer's first products and its attention. Each head of the queries and keys is
/// RMS-normalised if it has a gain, and then rotated. Keys and values go to the cache.
struct AttentionInputs {
  /// Optional. They change in place.
  Buffer<float> queries{};
  /// Optional, together with `cache` and `slots`. They are only read.
  Buffer<float> keys{};
  Buffer<float> values{};
  std::size_t count = 1;
  Heads heads{};
  /// Optional: one head's worth each, shared by all heads.
  Buffer<float> query_gain{};
  Buffer<float> key_gain{};
  float epsilon = 1e-6f;
  Rope rope{};
  KeyValueCache cache{};
  /// A different slot for each vector. One out of range, such as -1, stores nothing.
  Buffer<std::int32_t> slots{};
};

/// For each head, `output[v] = softmax(scale × keys · queries[v]) × values`, over the slots on the path of v.
///
/// A path is two runs of one list of slots: the list's start, which queries share, and then a branch. So
/// token i of a prompt has the path {i + 1, 0, 0}, and a node of a tree has the context and then its
/// ancestors and itself. It is fastest if queries on one branch are neighbours and have the same `begin`.
///
/// A query gets NaN if its path is empty, is longer than `max_length`, or leaves the list or the cache. Slots
/// on no path may hold anything, but an infinity or NaN on one path may reach the other queries.
/// On the CPU a query's bits depend only on the keys and values along its path.
struct Attention {
  Buffer<float> queries{};
  Buffer<float> output{};
  std::size_t count = 1;
  Heads heads{};
  /// Usually 1 / sqrt(heads.width).
  float scale = 1;
  KeyValueCache cache{};
  /// The list, up to the end of its buffer. Without one, entry i is slot i.
  Buffer<std::int32_t> slots{};
  /// A vector {shared, begin, end} for each query: it sees entries 0 to `shared`, and then `begin` to `end`,
  /// neither end included.
  Buffer<std::int32_t> paths{};
  /// No path is longer. It bounds scratch memory; the time follows the real lengths.
  /// On a GPU it also decides how paths are split, so keep it within about twice the real length.
  std::size_t max_length = 0;
  /// Unless this is `exact`, a GPU may round queries, keys, values and weights to F16.
  /// Cooperative matrices do so at `fast`, and at `high` with an F16 cache. The CPU always works in F32.
  Precision precision = Precision::high;
};

}  // namespace llmcore
