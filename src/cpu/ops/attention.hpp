#pragma once

// A path is cut into segments at fixed positions. Each segment gets a softmax of its own, and the segments
// are merged in order. So the bits do not depend on who computes a segment, or beside which other queries.

#include <cstddef>
#include <cstdint>

#include "base/arithmetic.hpp"
#include "cpu/ops/activations.hpp"

namespace llmcore::cpu {

inline constexpr std::size_t segment_positions = 128;
/// A block has room for a shared segment, and for branches that are as long together.
inline constexpr std::size_t block_columns = 2 * segment_positions;
/// So many heads of queries go through a block together.
inline constexpr std::size_t attention_tile_rows = 6;
/// The floats in the widest register.
inline constexpr std::size_t widest_lanes = 16;

/// The attention of one head over some segments is a "partial": the weighted sum of the values, padded to
/// whole registers, then the greatest score, relative to which the weights are, and then their total.
[[gnu::always_inline]] constexpr std::size_t peak_index(std::size_t width) {
  return round_up(width, widest_lanes);
}
[[gnu::always_inline]] constexpr std::size_t total_index(std::size_t width) { return peak_index(width) + 1; }
[[gnu::always_inline]] constexpr std::size_t partial_floats(std::size_t width) {
  return peak_index(width) + widest_lanes;
}

/// A query sees the columns of a block below `shared`, and then those from `begin` to `end`, which lie past
/// every query's shared ones.
struct Sight {
  std::int32_t shared, begin, end;
};

/// Slots that later blocks will need, with all their heads. One head's values lie too far apart for the
/// processor to foresee them, or to fetch them at full speed.
struct SlotsAhead {
  std::size_t count = 0;
  const std::int32_t* slots = nullptr;
  Vectors<const float> keys{};
  Vectors<const float> values{};
  std::size_t bytes = 0;  ///< Of a slot's keys.
};

/// One segment of the paths of some queries, for one key head. Every vector starts at that head.
struct AttentionBlock {
  std::size_t width = 0;
  std::size_t group = 0;  ///< The query heads of a key head.
  float scale = 1;
  Vectors<const float> keys{};
  Vectors<const float> values{};
  bool f16 = false;

  std::size_t columns = 0;
  const std::int32_t* slots = nullptr;  ///< Of each column.

  std::size_t count = 0;
  Vectors<const float> queries{};
  const Sight* sights = nullptr;
  /// `group` of them for each query. Those of a query that sees nothing are left alone.
  float* partials = nullptr;
  bool merges = false;  ///< Whether they hold earlier segments.

  SlotsAhead ahead{};
  float* scratch = nullptr;  ///< Starts on a cache line.
};

[[gnu::always_inline]] constexpr std::size_t block_scratch_floats(std::size_t width) {
  return 2 * block_columns * peak_index(width) +
         attention_tile_rows * (block_columns + widest_lanes + partial_floats(width));
}

struct AttentionKernels {
  void (*attend)(const AttentionBlock& block);
  void (*merge)(float* partial, const float* next, std::size_t width);
  void (*finish)(const float* partial, std::size_t width, float* output);
};

}  // namespace llmcore::cpu
