// Attention of one head of one query over a list of cache slots.

#include "base/arithmetic.hpp"
#include "cpu/attention_kernels.hpp"
#include "cpu/dispatch.hpp"
#include "cpu/kernels/lane_shuffles.hpp"
#include "cpu/kernels/vector_math.hpp"

namespace llmcore::cpu::LLMCORE_ISA {
namespace {

using std::size_t;

constexpr float infinity = __builtin_inff();

inline I32 lane_numbers() {
  I32 numbers{};
  for (size_t i = 0; i < lanes; ++i) numbers[i] = std::int32_t(i);
  return numbers;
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
  F32 read(const float* from) const { return load_first<F32>(from, size); }
  void write(float* to, F32 values) const { store_first(to, values, size); }
};

/// The query's products with the keys in `lanes` slots.
template <class Head>
[[gnu::always_inline]] inline F32 dot_keys(const AttentionJob& job, Head head, const std::int32_t* slots) {
  const float* keys[lanes];
#pragma GCC unroll 16
  for (size_t i = 0; i < lanes; ++i) keys[i] = job.keys + size_t(slots[i]) * job.key_stride;
  F32 sums[lanes] = {};
  const auto add = [&](F32 query, size_t at) {
#pragma GCC unroll 16
    for (size_t i = 0; i < lanes; ++i) sums[i] = fma(query, head.read(keys[i] + at), sums[i]);
  };
  size_t done = 0;
  for (; done + lanes <= head.size; done += lanes) add(head.read(job.query + done), done);
  if (done < head.size) {
    const size_t at = head.offset(done);
    add(lane_numbers() >= std::int32_t(done - at) ? head.read(job.query + at) : F32{}, at);
  }
  return sums_of(sums);
}

/// Leaves the unnormalised weights in the scratch and returns their sum.
template <class Head>
float weigh_keys(const AttentionJob& job, Head head) {
  F32 peaks = splat(-infinity);
  std::int32_t short_path[lanes];
  if (job.length < lanes) {
    for (size_t i = 0; i < lanes; ++i) short_path[i] = job.slots[min(i, job.length - 1)];
  }
  for (size_t done = 0; done < job.length; done += lanes) {
    // The last run overlaps the one before it, or in a short path repeats the last slot.
    const size_t first = min(done, max(job.length, lanes) - lanes);
    const F32 scores = dot_keys(job, head, job.length < lanes ? short_path : job.slots + first) * job.scale;
    store(job.weights + first, scores);
    peaks = max(scores, peaks);
  }
  const float peak = max_of(peaks);
  F32 totals{};
  for (size_t first = 0; first < job.length; first += lanes) {
    const I32 listed = lane_numbers() < std::int32_t(min(lanes, job.length - first));
    const F32 scores = listed ? load<F32>(job.weights + first) : splat(-infinity);
    const F32 weights = exp(Bundle<1>{scores - peak}).parts[0];
    store(job.weights + first, weights);
    totals += weights;
  }
  return sum_of(totals);
}

/// Sums the weighted values, `width` registers of the head at a time.
template <size_t width, class Head>
void mix_values(const AttentionJob& job, Head head, float total) {
  const float inverse = 1 / total;
  for (size_t first = 0; first < head.size; first += width * lanes) {
    size_t offsets[width];
#pragma GCC unroll 8
    for (size_t i = 0; i < width; ++i) offsets[i] = head.offset(first + i * lanes);
    F32 sums[width] = {};
    for (size_t position = 0; position < job.length; ++position) {
      const float* values = job.values + size_t(job.slots[position]) * job.value_stride;
      const F32 weight = splat(job.weights[position]);
#pragma GCC unroll 8
      for (size_t i = 0; i < width; ++i) sums[i] = fma(weight, head.read(values + offsets[i]), sums[i]);
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < width; ++i) head.write(job.output + offsets[i], sums[i] * inverse);
  }
}

void attend(const AttentionJob& job) {
  if (const NarrowHead head{job.head_size}; head.size < lanes)
    return mix_values<1>(job, head, weigh_keys(job, head));
  const WideHead head{job.head_size};
  const float total = weigh_keys(job, head);
  const size_t registers = divide_up(head.size, lanes);
  if (registers <= 4) return mix_values<4>(job, head, total);
  registers % 6 == 0 ? mix_values<6>(job, head, total) : mix_values<8>(job, head, total);
}

}  // namespace

template <>
const AttentionKernels& table<AttentionKernels>() {
  static constexpr AttentionKernels functions{.attend = attend};
  return functions;
}

}  // namespace llmcore::cpu::LLMCORE_ISA
