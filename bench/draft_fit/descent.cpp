#include "descent.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace llmcore::fit {
namespace {

using drafting::MixerRow;
using drafting::MixerWeights;
using Flat = std::array<float, drafting::mixer_weight_count>;

constexpr std::size_t epochs = 16;
constexpr std::size_t batch_size = 128;
constexpr float first_rate = 0.01F;
constexpr float weight_decay = 0.01F;

void add_scaled(MixerRow& sums, MixerRow row, float scale) {
  for (std::size_t unit = 0; unit < sums.size(); ++unit) sums[unit] += row[unit] * scale;
}

template <typename Features, std::size_t count>
void add_outer_product(std::array<MixerRow, count>& rows, const Features& features, const MixerRow& slopes) {
  const auto values = std::bit_cast<std::array<float, count>>(features);
  for (std::size_t i = 0; i < count; ++i) add_scaled(rows[i], slopes, values[i]);
}

void add_gradient(const MixerWeights& weights, const Examples::Example& example,
                  std::span<const drafting::TokenFeatures> candidates, MixerWeights& gradient) {
  drafting::Mixture mixture;
  mix(weights, example.context, candidates, mixture);
  MixerRow shared_slopes{};
  for (std::size_t i = 0; i < candidates.size(); ++i) {
    const float error = mixture.probabilities[i] - (i == example.answer ? 1.0F : 0.0F);
    if (std::abs(error) < 1e-6F) continue;
    MixerRow slopes;
    for (std::size_t unit = 0; unit < slopes.size(); ++unit) {
      slopes[unit] = static_cast<float>(mixture.hidden[i][unit] > 0) * error * weights.output[unit];
    }
    add_scaled(gradient.output, mixture.hidden[i], error);
    add_outer_product(gradient.token, candidates[i], slopes);
    add_scaled(shared_slopes, slopes, 1);
  }
  add_outer_product(gradient.context, example.context, shared_slopes);
  add_scaled(gradient.bias, shared_slopes, 1);
}

class Adam {
 public:
  explicit Adam(std::mt19937& random) {
    for (float& value : values_) value = static_cast<float>(random() % 2001) / 4000 - 0.25F;
    squares_.fill(1);
  }

  MixerWeights weights() const { return std::bit_cast<MixerWeights>(values_); }

  void step(const MixerWeights& gradient, float rate) {
    const auto slopes = std::bit_cast<Flat>(gradient);
    for (std::size_t i = 0; i < slopes.size(); ++i) {
      // The small constants keep an unused weight's averages away from slow denormal numbers.
      means_[i] += 0.1F * (slopes[i] + 1e-12F - means_[i]);
      squares_[i] += 0.005F * (slopes[i] * slopes[i] + 1e-8F - squares_[i]);
      values_[i] -= rate * (means_[i] / std::sqrt(squares_[i]) + weight_decay * values_[i]);
    }
  }

 private:
  Flat values_{};
  Flat means_{};
  Flat squares_{};
};

}  // namespace

void Examples::add(const drafting::Candidates& candidates, std::int32_t next_token) {
  if (candidates.count == 0) return;
  const std::int32_t* tokens = candidates.tokens.data();
  const auto answer =
      static_cast<std::size_t>(std::find(tokens, tokens + candidates.count, next_token) - tokens);
  examples_.push_back({candidates.context, features_.size(), candidates.count, answer});
  features_.insert(features_.end(), candidates.features.data(),
                   candidates.features.data() + candidates.count);
}

MixerWeights fit_mixer(const Examples& examples, std::mt19937& random) {
  Adam adam(random);
  const std::size_t steps = epochs * examples.all().size() / batch_size;
  for (std::size_t step = 0; step < steps; ++step) {
    const MixerWeights weights = adam.weights();
    MixerWeights gradient{};
    std::array<const Examples::Example*, batch_size> batch{};
    for (auto& example : batch)
      __builtin_prefetch(example = &examples.all()[random() % examples.all().size()]);
    for (const auto* example : batch) __builtin_prefetch(examples.candidates_of(*example).data());
    for (const auto* example : batch)
      add_gradient(weights, *example, examples.candidates_of(*example), gradient);
    adam.step(gradient, first_rate * static_cast<float>(steps - step) / static_cast<float>(steps));
  }
  return adam.weights();
}

}  // namespace llmcore::fit
