// Epilogues, norms and softmax.

#include "cpu/ops/activations.hpp"
#include "cpu/ops/runs.hpp"
#include "cpu/simd/dispatch.hpp"
#include "llmcore/compute/product.hpp"

namespace llmcore::cpu::LLMCORE_ISA {
namespace {

using std::size_t;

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

void normalize(const NormJob& shared_job, const float* input, float* output) {
  const NormJob job = shared_job;
  const size_t width = job.width;
  const float mean =
      job.centres ? sum_runs(width, [&](auto run) { return run.read(input); }) / float(width) : 0;
  const float squares = sum_runs(width, [&](auto run) {
    return each([&](F32 x) { return (x - mean) * (x - mean); }, run.read(input, mean));
  });
  const float scale = 1 / __builtin_sqrtf(squares / float(width) + job.epsilon);
  const auto scaled = [&](F32 x, F32 factor, F32 term) { return fma((x - mean) * scale, factor, term); };
  for_each_run(width, [&](auto run) {
    const auto terms = job.bias ? run.read(job.bias) : typename decltype(run)::Values{};
    run.write(output, each(scaled, run.read(input), run.read(job.gain), terms));
  });
}

void sum_weighted(Vectors<const float> inputs, const float* weights, size_t count, const float* residual,
                  size_t width, float* output) {
  for_each_run(width, [&](auto run) {
    auto sums = each(multiply, run.read(inputs[0]), weights[0]);
    for (size_t i = 1; i < count; ++i)
      sums = each([](F32 x, F32 weight, F32 sum) { return fma(x, weight, sum); }, run.read(inputs[i]),
                  weights[i], sums);
    run.write(output, residual ? each(add, sums, run.read(residual)) : sums);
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
                                               .normalize = normalize,
                                               .sum_weighted = sum_weighted,
                                               .dot = dot,
                                               .summarize = summarize,
                                               .log_softmax = log_softmax};
  return functions;
}

}  // namespace llmcore::cpu::LLMCORE_ISA
