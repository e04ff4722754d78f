#include "draft/blend/mixer.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "draft/blend/mixer_weights.hpp"

namespace llmcore::drafting {
namespace {

using Floats [[gnu::vector_size(16)]] = float;
using Units = std::array<Floats, mixer_width / 4>;

Floats floats_at(const MixerRow& row, std::size_t unit) {
  return detail::load_unaligned<Floats>(reinterpret_cast<const std::byte*>(&row[4 * unit]));
}

template <typename Features, std::size_t count>
Units accumulated(Units sums, const Features& features, const std::array<MixerRow, count>& rows) {
  const auto values = std::bit_cast<std::array<float, count>>(features);
#pragma GCC unroll 32
  for (std::size_t i = 0; i < count; ++i) {
#pragma GCC unroll 8
    for (std::size_t unit = 0; unit < sums.size(); ++unit) sums[unit] += floats_at(rows[i], unit) * values[i];
  }
  return sums;
}

const MixerWeights& weights_for(const Table* table) {
  if (!table) return weights_without_table;
  return table->format() == DraftTableFormat::native ? weights_with_native_table : weights_with_ember_table;
}

}  // namespace

void mix(const MixerWeights& weights, const Candidates& candidates, Mixture& out) {
  constexpr float largest_score = 60;  // Keeps the sum of the exponentials finite.
  const Units shared = accumulated(std::bit_cast<Units>(weights.bias), candidates.context, weights.context);
  float total = 1;
  for (std::size_t i = 0; i < candidates.count; ++i) {
    Units hidden = accumulated(shared, candidates.features[i], weights.token);
    Floats sums{};
#pragma GCC unroll 8
    for (std::size_t unit = 0; unit < hidden.size(); ++unit) {
      hidden[unit] = hidden[unit] > 0 ? hidden[unit] : Floats{};
      sums += hidden[unit] * floats_at(weights.output, unit);
    }
    out.hidden[i] = std::bit_cast<MixerRow>(hidden);
    total += out.probabilities[i] = std::exp(std::min(sums[0] + sums[1] + sums[2] + sums[3], largest_score));
  }
  for (std::size_t i = 0; i < candidates.count; ++i) out.probabilities[i] /= total;
}

std::optional<detail::Prediction> predict_blend(const History& history, const Table* table,
                                                Candidates& scratch) {
  gather_candidates(history, table, scratch);
  if (scratch.count == 0) return std::nullopt;
  Mixture mixture;
  mix(weights_for(table), scratch, mixture);
  const float* first = mixture.probabilities.data();
  const float* best = std::max_element(first, first + scratch.count);
  return detail::Prediction{scratch.tokens[static_cast<std::size_t>(best - first)], *best};
}

}  // namespace llmcore::drafting
