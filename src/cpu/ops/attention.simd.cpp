// Attention of one head over lists of cache slots.
//
// A register holds a run of four scores for each of a few queries. Neighbours in a prefix tree share most of
// their slots, whose keys and values are then read once for all of them.

#include "cpu/ops/attention.hpp"
#include "base/arithmetic.hpp"
#include "cpu/simd/cache_line.hpp"
#include "cpu/simd/dispatch.hpp"
#include "cpu/simd/math.hpp"
#include "cpu/simd/shuffles.hpp"

namespace llmcore::cpu::LLMCORE_ISA {
namespace {

using std::size_t;

constexpr size_t run = attention_run;
constexpr size_t queries = lanes / run;
static_assert(queries <= attention_run);

constexpr float infinity = __builtin_inff();

/// Lane i of the result is `value(i)`.
template <class Value>
[[gnu::always_inline]] inline I32 by_lane(const Value& value) {
  return [&]<size_t... lane>(std::index_sequence<lane...>) { return I32{std::int32_t(value(lane))...}; }
  (std::make_index_sequence<lanes>{});
}

template <size_t distance>
constexpr size_t partner(size_t lane) {
  return lane ^ distance;
}

/// Joins the four lanes of each query, and leaves the result in all of them.
template <class Join>
[[gnu::always_inline]] inline F32 join_run(F32 values, const Join& join) {
  const F32 pairs = join(values, pick<partner<1>>(values, values));
  return join(pairs, pick<partner<2>>(pairs, pairs));
}

/// Covers a head with whole vectors, the last of which overlaps the one before it if it must.
struct WideHead {
  size_t size;

  size_t offset(size_t wanted) const { return min(wanted, size - lanes); }
  F32 read(const float* from) const { return load<F32>(from); }
  void write(float* to, F32 values) const { store(to, values); }
};

/// A head shorter than a vector.
struct NarrowHead {
  size_t size;

  size_t offset(size_t) const { return 0; }
  [[gnu::noinline]] F32 read(const float* from) const { return load_first<F32>(from, size); }
  [[gnu::noinline]] void write(float* to, F32 values) const { store_first(to, values, size); }
};

/// The queries that share the registers. Past the end of the job, the last one repeats.
struct Group {
  Group(const AttentionJob& job, size_t first) {
#pragma GCC unroll 4
    for (size_t q = 0; q < queries; ++q) {
      const size_t index = min(first + q, job.count - 1);
      query[q] = job.queries[index];
      output[q] = job.output[index];
      slots[q] = job.slots + job.bounds[2 * index];
      length[q] = size_t(job.bounds[2 * index + 1] - job.bounds[2 * index]);
      shared = min(shared, length[q]);
      longest = max(longest, length[q]);
      if (slots[q] != slots[0]) keep_shared_with(slots[q]);
    }
  }

  void keep_shared_with(const std::int32_t* other) {
    size_t same = 0;
    while (same + run <= shared && __builtin_memcmp(other + same, slots[0] + same, run * sizeof *other) == 0)
      same += run;
    shared = same;
  }

  /// Past its end, a query repeats its last slot, which then gets no weight.
  template <bool is_shared>
  [[gnu::always_inline]] size_t slot(size_t q, size_t position) const {
    return size_t(is_shared ? slots[0][position] : slots[q][min(position, length[q] - 1)]);
  }

  const float* query[queries];
  float* output[queries];
  const std::int32_t* slots[queries];
  size_t length[queries];
  size_t shared = SIZE_MAX;  ///< Up to here, all the queries have the same slots.
  size_t longest = 0;
};

/// Each query's scores for the run of positions from `first` on.
template <bool shared, class Head>
[[gnu::always_inline]] inline F32 score_run(const AttentionJob& job, const Group& group, Head head,
                                            size_t first) {
  const float* keys[lanes];
#pragma GCC unroll 16
  for (size_t i = 0; i < lanes; ++i) keys[i] = job.keys[group.slot<shared>(i / run, first + i % run)];
  F32 sums[lanes] = {};
  const auto add = [&](size_t at, I32 counted) __attribute__((always_inline)) {
#pragma GCC unroll 4
    for (size_t q = 0; q < queries; ++q) {
      const F32 query = F32(I32(head.read(group.query[q] + at)) & counted);
#pragma GCC unroll 4
      for (size_t i = q * run; i < (q + 1) * run; ++i) sums[i] = fma(query, head.read(keys[i] + at), sums[i]);
    }
  };
  size_t done = 0;
  for (; done + lanes <= head.size; done += lanes) add(done, ~I32{});
  if (done < head.size) {
    const size_t at = head.offset(done);
    add(at, by_lane([](size_t lane) { return lane; }) >= std::int32_t(done - at));
  }
  return sums_of(sums) * job.scale;
}

/// Leaves the unnormalised weights in the scratch, a register for each run, and returns their sums.
template <class Head>
F32 weigh_keys(const AttentionJob& job, const Group& group, Head head) {
  F32 peaks = splat(-infinity);
  const auto keep = [&](size_t first, F32 scores) {
    store(job.weights + first * queries, scores);
    peaks = max(scores, peaks);
  };
  const I32 ends = by_lane([&](size_t lane) { return group.length[lane / run]; }) -
                   by_lane([](size_t lane) { return lane % run; });
  size_t first = 0;
  for (; first + run <= group.shared; first += run) keep(first, score_run<true>(job, group, head, first));
  for (; first < group.longest; first += run)
    keep(first, std::int32_t(first) < ends ? score_run<false>(job, group, head, first) : splat(-infinity));

  peaks = join_run(peaks, [](F32 a, F32 b) { return max(a, b); });
  F32 totals{};
  for (float* at = job.weights; at < job.weights + first * queries; at += lanes) {
    const F32 weights = exp_up_to_one(Bundle<1>{load<F32>(at) - peaks}).parts[0];
    store(at, weights);
    totals += weights;
  }
  return join_run(totals, [](F32 a, F32 b) { return a + b; });
}

/// Sums the weighted values, `width` registers of the head at a time.
template <size_t width, class Head>
void mix_values(const AttentionJob& job, const Group& group, Head head, F32 totals) {
  const F32 inverses = 1 / totals;
  const size_t slot_bytes = job.values.stride * sizeof(float);
  for (size_t first = 0; first < head.size; first += width * lanes) {
    size_t offsets[width];
    const std::byte* starts[width];
#pragma GCC unroll 8
    for (size_t i = 0; i < width; ++i) {
      offsets[i] = head.offset(first + i * lanes);
      starts[i] = reinterpret_cast<const std::byte*>(job.values.data + offsets[i]);
    }
    F32 sums[queries][width] = {};
    const auto add = [&](size_t position, auto shared) __attribute__((always_inline)) {
      const float* weights = job.weights + position / run * lanes + position % run;
#pragma GCC unroll 24
      for (size_t i = 0; i < width * queries; ++i) {
        const size_t q = i % queries;
        const std::byte* values = starts[i / queries] + group.slot<shared()>(q, position) * slot_bytes;
        F32& sum = sums[q][i / queries];
        sum = fma(splat(weights[q * run]), head.read(reinterpret_cast<const float*>(values)), sum);
      }
    };
    size_t position = 0;
    for (; position < group.shared; ++position) add(position, std::true_type{});
    for (; position < group.longest; ++position) add(position, std::false_type{});
#pragma GCC unroll 16
    for (size_t i = 0; i < queries * width; ++i) {
      const size_t q = i / width;
      head.write(group.output[q] + offsets[i % width], sums[q][i % width] * inverses[q * run]);
    }
  }
}

void attend(const AttentionJob& job) {
  // The weights have pushed the context out of the cache since the last call. Its rows arrive fastest when
  // all are asked for at once.
  for (std::int32_t at = job.bounds[0]; at < job.bounds[1]; ++at) {
    prefetch(job.keys[size_t(job.slots[at])], job.head_size * sizeof(float));
    prefetch(job.values[size_t(job.slots[at])], job.head_size * sizeof(float));
  }
  // Either width keeps at least eight sums going, where the head has that many.
  constexpr size_t threes = queries == 4 ? 3 : 6;
  constexpr size_t fours = queries == 1 ? 8 : 4;
  for (size_t first = 0; first < job.count; first += queries) {
    const Group group(job, first);
    if (job.head_size < lanes) {
      const NarrowHead head{job.head_size};
      mix_values<1>(job, group, head, weigh_keys(job, group, head));
    } else {
      const WideHead head{job.head_size};
      const F32 totals = weigh_keys(job, group, head);
      divide_up(head.size, lanes) % threes == 0 ? mix_values<threes>(job, group, head, totals)
                                                : mix_values<fours>(job, group, head, totals);
    }
  }
}

}  // namespace

template <>
const AttentionKernels& table<AttentionKernels>() {
  static constexpr AttentionKernels functions{.attend = attend};
  return functions;
}

}  // namespace llmcore::cpu::LLMCORE_ISA
