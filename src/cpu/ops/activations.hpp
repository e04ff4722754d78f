#pragma once

#include <cstddef>

namespace llmcore {
enum class Activation;
}

namespace llmcore::cpu {

/// Vectors that start `stride` values apart. Where one is optional, `data` is null.
template <typename T>
struct Vectors {
  T* data = nullptr;
  std::size_t stride = 0;

  [[gnu::always_inline]] T* operator[](std::size_t vector) const { return data + vector * stride; }
};

/// output = activation(sums + bias) * factors + residual, for `count` vectors of `width` values. Bias,
/// factors and residual are optional, and any operand may be the output itself.
struct EpilogueJob {
  std::size_t count = 0;
  std::size_t width = 0;
  Vectors<const float> sums{};
  const float* bias = nullptr;
  Activation activation{};
  Vectors<const float> factors{};
  Vectors<const float> residual{};
  Vectors<float> output{};
  /// Optional: the number of each vector in the residual and the output.
  const std::size_t* places = nullptr;
};

struct NormJob {
  std::size_t width = 0;
  const float* gain = nullptr;
  const float* bias = nullptr;  ///< Optional.
  float epsilon = 0;
  bool centres = false;  ///< Whether the mean is subtracted first.
};

/// Some logits in brief: the sum of their exponentials is `sum * exp(peak)`.
struct LogitSummary {
  float peak = 0;
  float sum = 0;
};

/// Arithmetic on vectors of activations. A value's result never depends on its alignment.
struct ActivationKernels {
  void (*finish)(const EpilogueJob& job);
  /// The output may be the input.
  void (*normalize)(const NormJob& job, const float* input, float* output);
  /// Of at least one vector. The residual is optional, and may be the output.
  void (*sum_weighted)(Vectors<const float> inputs, const float* weights, std::size_t count,
                       const float* residual, std::size_t width, float* output);
  float (*dot)(const float* a, const float* b, std::size_t width);
  /// The peak is never NaN or below the lowest finite float. A NaN among the logits makes the sum NaN.
  LogitSummary (*summarize)(const float* logits, std::size_t width);
  void (*log_softmax)(const float* logits, std::size_t width, float* output);
};

}  // namespace llmcore::cpu
