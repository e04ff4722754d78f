#pragma once

#include <cstddef>
#include <cstdint>

namespace llmcore::cpu {

/// The rotation of one position. The tables are scratch, with room for `2 * pairs` values each.
struct Rotation {
  std::size_t pairs = 0;
  bool halves = false;  ///< Otherwise the pairs are neighbours.
  float* cosines = nullptr;
  float* sines = nullptr;
};

/// What keys and queries go through before attention.
struct RopeKernels {
  /// Fills the tables. `frequencies` are those of a `Rope`.
  void (*tabulate)(const Rotation& rotation, const std::int32_t* frequencies, std::uint32_t position);
  void (*rotate)(const Rotation& rotation, float* head);
  /// To the nearest F16, ties to even.
  void (*to_f16)(const float* values, std::size_t count, void* output);
};

}  // namespace llmcore::cpu
