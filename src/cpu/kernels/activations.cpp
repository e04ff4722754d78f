// Epilogues, layer norm and softmax.

#include "cpu/activation_kernels.hpp"
#include "cpu/dispatch.hpp"
#include "cpu/kernels/vector_math.hpp"
#include "llmcore/compute/product.hpp"

namespace llmcore::cpu::LLMCORE_ISA {
namespace {

using std::size_t;

/// One register's worth of a vector.
struct WholeRun {
  size_t at;

  F32 read(const float* from, float = 0) const { return load<F32>(from + at); }
  void write(float* to, F32 values) const { store(to + at, values); }
};

/// The shorter run at its end, where the missing lanes read as `filler`.
struct LastRun {
  size_t at;
  size_t count;

  F32 read(const float* from, float filler = 0) const {
    F32 values = splat(filler);
    __builtin_memcpy(&values, from + at, count * sizeof(float));
    return values;
  }
  void write(float* to, F32 values) const { store_first(to + at, values, count); }
};

template <class Body>
[[gnu::always_inline]] inline void for_each_run(size_t width, const Body& body) {
  size_t at = 0;
  for (; at + lanes <= width; at += lanes) body(WholeRun{at});
  if (at < width) body(LastRun{at, width - at});
}

/// Folds `step(total, run)` over a vector, in two chains to hide its latency, and joins them.
template <class Step, class Join>
[[gnu::always_inline]] inline F32 fold_runs(size_t width, F32 start, const Step& step, const Join& join) {
  F32 older = start;
  F32 newer = start;
  for_each_run(width, [&](auto run) {
    const F32 next = step(older, run);
    older = newer;
    newer = next;
  });
  return join(older, newer);
}

template <class Term>
[[gnu::always_inline]] inline float sum_runs(size_t width, const Term& term) {
  return sum_of(fold_runs(
      width, F32{}, [&](F32 total, auto run) { return total + term(run); }, [](F32 a, F32 b) { return a + b; }));
}

inline F32 unchanged(F32 values) { return values; }

template <F32 activate(F32)>
[[gnu::flatten]] void finish_with(const EpilogueJob job) {
  for (size_t v = 0; v < job.count; ++v) {
    for_each_run(job.width, [&](auto run) {
      F32 values = run.read(job.sums[v]);
      if (job.bias) values += run.read(job.bias);
      values = activate(values);
      if (job.factors.data) values *= run.read(job.factors[v]);
      if (job.residual.data) values += run.read(job.residual[v]);
      run.write(job.output[v], values);
    });
  }
}

void finish(const EpilogueJob& job) {
  switch (job.activation) {
    case Activation::none: return finish_with<unchanged>(job);
    case Activation::gelu: return finish_with<gelu_erf>(job);
    case Activation::gelu_tanh: return finish_with<gelu_tanh>(job);
    case Activation::silu: return finish_with<silu>(job);
  }
}

void layer_norm(const float* input, const float* gain, const float* bias, float epsilon, size_t width,
                float* output) {
  const float mean = sum_runs(width, [&](auto run) { return run.read(input); }) / float(width);
  const float squares = sum_runs(width, [&](auto run) {
    const F32 deviation = run.read(input, mean) - mean;
    return deviation * deviation;
  });
  const float scale = 1 / __builtin_sqrtf(squares / float(width) + epsilon);
  for_each_run(width, [&](auto run) {
    run.write(output, fma((run.read(input) - mean) * scale, run.read(gain), run.read(bias)));
  });
}

float dot(const float* a, const float* b, size_t width) {
  return sum_runs(width, [&](auto run) { return run.read(a) * run.read(b); });
}

[[gnu::flatten]] LogitSummary summarize(const float* logits, size_t width) {
  constexpr float nothing = -__builtin_inff();
  const float peak = max_of(fold_runs(
      width, splat(-__FLT_MAX__), [&](F32 peaks, auto run) { return max(run.read(logits, nothing), peaks); },
      [](F32 a, F32 b) { return max(a, b); }));
  return {peak, sum_runs(width, [&](auto run) { return exp(run.read(logits, nothing) - peak); })};
}

void log_softmax(const float* logits, size_t width, float* output) {
  const LogitSummary summary = summarize(logits, width);
  const float log_sum = __builtin_logf(summary.sum);
  for_each_run(width, [&](auto run) { run.write(output, run.read(logits) - summary.peak - log_sum); });
}

}  // namespace

template <>
const ActivationKernels& table<ActivationKernels>() {
  static constexpr ActivationKernels functions{
      .finish = finish, .layer_norm = layer_norm, .dot = dot, .summarize = summarize, .log_softmax = log_softmax};
  return functions;
}

}  // namespace llmcore::cpu::LLMCORE_ISA
