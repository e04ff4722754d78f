// Epilogues, layer norm and softmax.

#include "cpu/ops/activations.hpp"
#include "cpu/simd/dispatch.hpp"
#include "cpu/simd/math.hpp"
#include "llmcore/compute/product.hpp"

namespace llmcore::cpu::LLMCORE_ISA {
namespace {

using std::size_t;

constexpr size_t widest_run = 4;

/// Some whole registers' worth of a vector.
template <size_t count>
struct WholeRun {
  using Values = Bundle<count>;
  size_t at;

  Values read(const float* from, float = 0) const {
    Values values;
#pragma GCC unroll 4
    for (size_t i = 0; i < count; ++i) values.parts[i] = load<F32>(from + at + i * lanes);
    return values;
  }
  void write(float* to, const Values& values) const {
#pragma GCC unroll 4
    for (size_t i = 0; i < count; ++i) store(to + at + i * lanes, values.parts[i]);
  }
};

/// The shorter run at its end, where the missing lanes read as `filler`.
struct LastRun {
  using Values = Bundle<1>;
  size_t at;
  size_t count;

  Values read(const float* from, float filler = 0) const {
    F32 values = splat(filler);
    __builtin_memcpy(&values, from + at, count * sizeof(float));
    return {values};
  }
  void write(float* to, const Values& values) const { store_first(to + at, values.parts[0], count); }
};

template <class Body>
[[gnu::always_inline]] inline void for_each_run(size_t width, const Body& body) {
  size_t at = 0;
  for (; at + widest_run * lanes <= width; at += widest_run * lanes) body(WholeRun<widest_run>{at});
  for (; at + lanes <= width; at += lanes) body(WholeRun<1>{at});
  if (at < width) body(LastRun{at, width - at});
}

/// `step` on the matching parts of its operands, the first of which is a bundle.
template <class Step, class B, class... Others>
[[gnu::always_inline]] inline B each(const Step& step, const B& first, const Others&... others) {
  return B::of(step, first, others...);
}

constexpr auto add = [](F32 a, F32 b) { return a + b; };
constexpr auto subtract = [](F32 a, F32 b) { return a - b; };
constexpr auto multiply = [](F32 a, F32 b) { return a * b; };

/// Joins `start` and the `terms(run)` of a vector into one register.
template <class Join, class Terms>
[[gnu::always_inline]] inline F32 join_runs(size_t width, float start, const Join& join, const Terms& terms) {
  F32 total = splat(start);
  for_each_run(
      width, [&](auto run) __attribute__((always_inline)) {
        const auto bundle = terms(run);
        const auto& parts = bundle.parts;
        if constexpr (sizeof parts == sizeof(F32)) {
          total = join(parts[0], total);
        } else {
          total = join(join(join(parts[0], parts[1]), join(parts[2], parts[3])), total);
        }
      });
  return total;
}

template <class Terms>
[[gnu::always_inline]] inline float sum_runs(size_t width, const Terms& terms) {
  return sum_of(join_runs(width, 0, add, terms));
}

/// Takes the job by value, so that no store can seem to change it.
template <Activation activation>
void finish_with(const EpilogueJob job) {
  for (size_t v = 0; v < job.count; ++v) {
    const size_t place = job.places ? job.places[v] : v;
    for_each_run(
        job.width, [&](auto run) __attribute__((always_inline)) {
          auto values = run.read(job.sums[v]);
          if (job.bias) values = each(add, values, run.read(job.bias));
          if constexpr (activation == Activation::gelu) values = gelu_erf(values);
          if constexpr (activation == Activation::gelu_tanh) values = gelu_tanh(values);
          if constexpr (activation == Activation::silu) values = silu(values);
          if (job.factors.data) values = each(multiply, values, run.read(job.factors[v]));
          if (job.residual.data) values = each(add, values, run.read(job.residual[place]));
          run.write(job.output[place], values);
        });
  }
}

void finish(const EpilogueJob& job) {
  switch (job.activation) {
    case Activation::none: return finish_with<Activation::none>(job);
    case Activation::gelu: return finish_with<Activation::gelu>(job);
    case Activation::gelu_tanh: return finish_with<Activation::gelu_tanh>(job);
    case Activation::silu: return finish_with<Activation::silu>(job);
  }
}

void layer_norm(const float* input, const float* gain, const float* bias, float epsilon, size_t width,
                float* output) {
  const float mean = sum_runs(width, [&](auto run) { return run.read(input); }) / float(width);
  const float squares = sum_runs(width, [&](auto run) {
    return each([&](F32 x) { return (x - mean) * (x - mean); }, run.read(input, mean));
  });
  const float scale = 1 / __builtin_sqrtf(squares / float(width) + epsilon);
  const auto normalize = [&](F32 x, F32 factor, F32 term) { return fma((x - mean) * scale, factor, term); };
  for_each_run(width, [&](auto run) {
    run.write(output, each(normalize, run.read(input), run.read(gain), run.read(bias)));
  });
}

float dot(const float* a, const float* b, size_t width) {
  return sum_runs(width, [&](auto run) { return each(multiply, run.read(a), run.read(b)); });
}

LogitSummary summarize(const float* logits, size_t width) {
  const auto read = [&](auto run) { return run.read(logits, -__builtin_inff()); };
  const float peak = max_of(join_runs(
      width, -__FLT_MAX__, [](F32 a, F32 b) { return max(a, b); }, read));
  return {peak, sum_runs(
                    width, [&](auto run) __attribute__((always_inline)) {
                      return exp_up_to_one(each(subtract, read(run), peak));
                    })};
}

void log_softmax(const float* logits, size_t width, float* output) {
  const LogitSummary summary = summarize(logits, width);
  const float log_sum = __builtin_logf(summary.sum);
  for_each_run(width, [&](auto run) {
    run.write(output, each([&](F32 x) { return x - summary.peak - log_sum; }, run.read(logits)));
  });
}

}  // namespace

template <>
const ActivationKernels& table<ActivationKernels>() {
  static constexpr ActivationKernels functions{.finish = finish,
                                               .layer_norm = layer_norm,
                                               .dot = dot,
                                               .summarize = summarize,
                                               .log_softmax = log_softmax};
  return functions;
}

}  // namespace llmcore::cpu::LLMCORE_ISA
