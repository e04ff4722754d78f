#include "cpu/ops/attention_plan.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "cpu/context.hpp"
#include "cpu/simd/dispatch.hpp"

namespace llmcore::cpu {
namespace {

using compute::host_vector;

/// Heads of queries in a job: enough to repay unpacking the keys.
constexpr std::size_t job_rows = 256;
/// Up to here a job waits for memory, which it reads in order only if the context is split.
constexpr std::size_t memory_bound_rows = 64;
constexpr std::size_t most_split_bytes = std::size_t{32} << 20;

/// Entries of the list of slots. An invalid path is empty.
struct Path {
  std::size_t shared = 0;
  std::size_t begin = 0;
  std::size_t end = 0;

  std::size_t length() const { return shared + end - begin; }

  /// The part of the branch within a segment.
  Range branch_in(std::size_t segment) const {
    const auto entry = [&](std::size_t position) {
      return begin + std::clamp(position, shared, length()) - shared;
    };
    return {entry(segment * segment_positions), entry((segment + 1) * segment_positions)};
  }
  std::size_t shared_in(std::size_t segment) const {
    return std::min(shared - std::min(shared, segment * segment_positions), segment_positions);
  }
};

Path path_of(const Attention& op, std::size_t query) {
  const std::int32_t* bounds = host_vector(op.paths, query);
  const Path path{static_cast<std::size_t>(bounds[0]), static_cast<std::size_t>(bounds[1]),
                  static_cast<std::size_t>(bounds[2])};
  const std::size_t entries = op.slots ? op.slots.size() : op.cache.slots;
  const bool inside = path.shared <= entries && path.begin <= path.end && path.end <= entries;
  return inside && path.length() <= op.max_length ? path : Path{};
}

/// Copies entries of the list up to the first that is no slot of the cache, and returns how many.
std::size_t copy_slots(const Attention& op, Range entries, std::int32_t* slots) {
  if (entries.size() == 0) return 0;
  if (!op.slots) {
    std::iota(slots, slots + entries.size(), static_cast<std::int32_t>(entries.begin));
    return entries.size();
  }
  const std::int32_t* listed = host_vector(op.slots) + entries.begin;
  const std::size_t limit = op.cache.slots;
  const std::int32_t* end = std::find_if(listed, listed + entries.size(), [&](std::int32_t slot) {
    return static_cast<std::size_t>(slot) >= limit;
  });
  return static_cast<std::size_t>(std::copy(listed, end, slots) - slots);
}

}  // namespace

AttentionPlan::AttentionPlan(const Attention& op, Isa isa, std::size_t workers, std::size_t longest)
    : op_(op),
      kernels_(kernels<AttentionKernels>(isa)),
      longest_(longest),
      group_(op.heads.queries / op.heads.keys),
      segments_(divide_up(longest, segment_positions)),
      job_queries_(divide_up(op.count, divide_up(op.count, std::max<std::size_t>(job_rows / group_, 1)))) {
  const bool wanted = op.count * group_ <= memory_bound_rows || op.heads.keys < 2 * workers;
  split_ = wanted && segments_ > 1 && op.count == job_queries_ &&
           op.heads.keys * partials_floats(op.count) * sizeof(float) <= most_split_bytes / segments_;
}

std::size_t AttentionPlan::longest_path(const Attention& op) {
  std::size_t longest = 0;
  for (std::size_t query = 0; query < op.count; ++query)
    longest = std::max(longest, path_of(op, query).length());
  return longest;
}

std::size_t AttentionPlan::partials_floats(std::size_t queries) const {
  return queries * group_ * partial_floats(op_.heads.width);
}

std::size_t AttentionPlan::shared_bytes() const {
  return split_ ? segments_ * op_.heads.keys * partials_floats(op_.count) * sizeof(float) : 0;
}

std::size_t AttentionPlan::worker_bytes() const {
  return (partials_floats(job_queries_) + block_scratch_floats(op_.heads.width)) * sizeof(float);
}

std::size_t AttentionPlan::jobs(std::size_t longest) const {
  return op_.heads.keys *
         (split_ ? divide_up(longest, segment_positions) : divide_up(op_.count, job_queries_));
}

std::size_t AttentionPlan::job_cycles() const {
  return (split_ ? segment_positions : longest_) * (job_queries_ * group_ + 4) * op_.heads.width / 12;
}

float* AttentionPlan::split_partials(std::byte* shared, std::size_t segment, std::size_t key_head) const {
  return as_floats(shared) + (segment * op_.heads.keys + key_head) * partials_floats(op_.count);
}

void AttentionPlan::run(std::size_t job, std::byte* shared, std::byte* scratch) const {
  const std::size_t key_head = job % op_.heads.keys;
  const std::size_t step = job / op_.heads.keys;
  if (split_)
    return attend_segment({0, op_.count}, key_head, step, split_partials(shared, step, key_head),
                          as_floats(scratch));

  // A prompt's last queries have the longest paths, and go first.
  const std::size_t first = (divide_up(op_.count, job_queries_) - 1 - step) * job_queries_;
  const Range queries{first, std::min(first + job_queries_, op_.count)};
  std::size_t longest = 0;
  for (std::size_t query = first; query < queries.end; ++query)
    longest = std::max(longest, path_of(op_, query).length());
  float* const partials = as_floats(scratch);
  for (std::size_t segment = 0; segment * segment_positions < longest; ++segment)
    attend_segment(queries, key_head, segment, partials, partials + partials_floats(job_queries_));
  for (std::size_t query = first; query < queries.end; ++query)
    finish(query, key_head, partials + partials_floats(query - first));
}

/// Lays the segment's shared slots and each branch's side by side, in as many blocks as they need.
void AttentionPlan::attend_segment(Range queries, std::size_t key_head, std::size_t segment, float* partials,
                                   float* scratch) const {
  const std::size_t width = op_.heads.width;
  Path trunk;
  for (std::size_t query = queries.begin; query < queries.end; ++query)
    trunk.shared = std::max(trunk.shared, path_of(op_, query).shared);
  std::array<std::int32_t, block_columns> slots;
  std::array<Sight, job_rows> sights;
  const std::size_t start = segment * segment_positions;
  const std::size_t shared_columns = copy_slots(op_, {start, start + trunk.shared_in(segment)}, slots.data());
  const std::size_t head_start = slot_elements({.keys = key_head, .width = width}, op_.cache.type);
  AttentionBlock block{.width = width,
                       .group = group_,
                       .scale = op_.scale,
                       .keys = vectors_of(op_.cache.keys, 0, head_start),
                       .values = vectors_of(op_.cache.values, 0, head_start),
                       .f16 = op_.cache.type == CacheType::f16,
                       .columns = shared_columns,
                       .slots = slots.data(),
                       .merges = !split_ && segment > 0,
                       .scratch = scratch};
  std::array<std::int32_t, segment_positions> slots_ahead;
  if (split_) {  // The jobs of a segment each fetch a part of the next.
    const auto entry = [&](std::size_t part) {
      return start + segment_positions + trunk.shared_in(segment + 1) * part / op_.heads.keys;
    };
    const Range part{entry(key_head), entry(key_head + 1)};
    block.ahead = {copy_slots(op_, part, slots_ahead.data()), slots_ahead.data(), vectors_of(op_.cache.keys),
                   vectors_of(op_.cache.values), slot_elements(op_.heads, op_.cache.type) * sizeof(float)};
  }
  std::size_t first = 0;
  const auto run_block = [&](std::size_t end) {
    block.count = end - first;
    block.queries = vectors_of(op_.queries, queries.begin + first, key_head * group_ * width);
    block.sights = &sights[first];
    block.partials = partials + partials_floats(first);
    kernels_.attend(block);
    first = end;
  };

  // The latest branch, which the next query may share or extend, and where its columns start.
  Range listed{0, 0};
  std::size_t column = shared_columns;
  for (std::size_t i = 0; i < queries.size(); ++i) {
    const Path path = path_of(op_, queries.begin + i);
    const Range branch = path.branch_in(segment);
    if (branch.size() > 0) {
      if (branch.begin != listed.begin) {
        listed = {branch.begin, branch.begin};
        column = block.columns;
      }
      if (column + branch.size() > block_columns) {
        run_block(i);
        listed.end = listed.begin;
        column = shared_columns;
      }
      if (branch.end > listed.end)
        listed.end += copy_slots(op_, {listed.end, branch.end}, &slots[column + listed.size()]);
      block.columns = column + listed.size();
    }
    const std::size_t shared = path.shared_in(segment);
    if (shared <= shared_columns && branch.size() <= listed.size()) {
      sights[i] = {static_cast<std::int32_t>(shared), static_cast<std::int32_t>(column),
                   static_cast<std::int32_t>(column + branch.size())};
    } else {  // A slot is out of range.
      sights[i] = {};
      std::fill_n(partials + partials_floats(i), partials_floats(1), not_a_number);
    }
  }
  run_block(queries.size());
}

void AttentionPlan::join(std::size_t item, std::byte* shared) const {
  const std::size_t key_head = item / op_.count;
  const std::size_t query = item % op_.count;
  const std::size_t stride = partial_floats(op_.heads.width);
  float* const partials = split_partials(shared, 0, key_head) + partials_floats(query);
  const std::size_t segments = divide_up(path_of(op_, query).length(), segment_positions);
  for (std::size_t segment = 1; segment < segments; ++segment) {
    const float* next = split_partials(shared, segment, key_head) + partials_floats(query);
    for (std::size_t head = 0; head < group_; ++head)
      kernels_.merge(partials + head * stride, next + head * stride, op_.heads.width);
  }
  finish(query, key_head, partials);
}

void AttentionPlan::finish(std::size_t query, std::size_t key_head, const float* partials) const {
  const std::size_t width = op_.heads.width;
  float* const output = host_vector(op_.output, query) + key_head * group_ * width;
  if (path_of(op_, query).length() == 0) return void(std::fill_n(output, group_ * width, not_a_number));
  for (std::size_t head = 0; head < group_; ++head)
    kernels_.finish(partials + head * partial_floats(width), width, output + head * width);
}

void execute(const Attention& op, Context& context) {
  const std::size_t longest = AttentionPlan::longest_path(op);
  const AttentionPlan plan(op, context.isa, context.workers.worth_waking(SIZE_MAX), longest);
  reserve(context.shared_scratch, plan.shared_bytes());
  std::byte* const shared = context.shared_scratch.data();
  context.workers.share({plan.jobs(longest), plan.job_cycles(), plan.worker_bytes()},
                        [&](std::size_t job, std::byte* scratch) { plan.run(job, shared, scratch); });
  if (!plan.is_split()) return;
  context.workers.share({plan.joins(), plan.join_cycles() / 4},
                        [&](std::size_t item, std::byte*) { plan.join(item, shared); });
}

}  // namespace llmcore::cpu
