#include "gpu/attention_plan.hpp"

#include <algorithm>
#include <bit>

#include "base/arithmetic.hpp"

namespace llmcore::gpu {
namespace {

/// Merging takes a dispatch of its own, which shorter paths do not repay.
constexpr std::size_t longest_unsplit = 256;
constexpr std::size_t max_splits = 64;

bool attends_on_matrices(const Capabilities& device, const Attention& op, std::size_t rows) {
  // An F32 cache was chosen for its range or its precision.
  const bool may_round =
      op.precision == Precision::fast || (op.precision == Precision::high && op.cache.type == CacheType::f16);
  return !device.matrix_extension.empty() && may_round && op.heads.width % 16 == 0 && op.heads.width <= 128 &&
         rows >= (op.max_length > longest_unsplit ? 16 : 64);
}

}  // namespace

AttentionPlan plan_attention(const Capabilities& device, const Attention& op) {
  const std::size_t group = op.heads.queries / op.heads.keys;
  const std::size_t rows = op.count * group;
  const std::size_t pieces = divide_up(op.heads.width, 8);
  const std::size_t most_splits =
      op.max_length <= longest_unsplit ? 1 : std::min(max_splits, std::bit_floor(op.max_length / 128));
  AttentionPlan plan{.matrices = attends_on_matrices(device, op, rows)};
  const auto tiles = [&] { return op.heads.keys * divide_up(rows, plan.workgroup_rows); };

  if (plan.matrices) {
    plan.workgroup_rows = rows > 32 ? 64 : 32;
    plan.threads = 2 * plan.workgroup_rows;
  } else {
    plan.threads = device.max_threads >= 256 && !device.software ? 256 : 128;
    // Rows share the keys, but only once there are workgroups for the whole device.
    plan.workgroup_rows = std::min({std::bit_ceil(rows), std::size_t{8}, std::bit_floor(128 / pieces)});
    const std::size_t wanted = most_splits > 1 ? 4 * device.compute_units : device.compute_units / 2;
    while (plan.workgroup_rows > 1 && !device.software && tiles() * most_splits < wanted)
      plan.workgroup_rows /= 2;
    plan.tile_keys = plan.workgroup_rows == 1 ? 128 : 64;
    // A tile's loads are unrolled, and a software device compiles them slowly.
    if (device.software) plan.tile_keys = op.max_length <= 4096 ? 8 : 32;
  }
  const std::size_t room = (plan.matrices ? 3 : 8) * device.compute_units / 2;
  while (plan.splits < most_splits && 2 * tiles() * plan.splits <= room) plan.splits *= 2;

  // At worst every query of a workgroup has a branch of its own, and they all fall into one split.
  const std::size_t queries = std::min(op.count, divide_up(plan.workgroup_rows - 1, group) + 1);
  const std::size_t entries = op.slots ? op.slots.size() : op.cache.slots;
  const auto turns = [&] {
    const std::size_t positions =
        std::min((queries + 1) * op.max_length, (op.max_length + entries) / plan.splits);
    return (positions / plan.tile_keys + queries + 2) * (2 * plan.workgroup_rows + 16) + op.heads.width;
  };
  while (plan.splits < max_splits && turns() > device.max_loop_turns) plan.splits *= 2;
  plan.loop_turns = turns();
  return plan;
}

}  // namespace llmcore::gpu
