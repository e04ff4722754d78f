#pragma once

// A small network that turns the evidence for each candidate into its probability. A candidate's score is a
// function of its own features and the context's; a softmax sets the scores against 0 for "none of them".

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

#include "draft/blend/candidates.hpp"

namespace llmcore::drafting {

inline constexpr std::size_t mixer_width = 16;
inline constexpr std::size_t token_feature_count = sizeof(TokenFeatures) / sizeof(float);
inline constexpr std::size_t context_feature_count = sizeof(ContextFeatures) / sizeof(float);

/// A value for each hidden unit.
using MixerRow = std::array<float, mixer_width>;

struct MixerWeights {
  std::array<MixerRow, token_feature_count> token;
  std::array<MixerRow, context_feature_count> context;
  MixerRow bias;
  MixerRow output;
};

inline constexpr std::size_t mixer_weight_count = sizeof(MixerWeights) / sizeof(float);

constexpr MixerWeights from_thousandths(const std::array<std::int16_t, mixer_weight_count>& thousandths) {
  std::array<float, mixer_weight_count> values{};
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(thousandths[i]) / 1000;
  return std::bit_cast<MixerWeights>(values);
}

/// One evaluation of the network, with what fitting it needs.
struct Mixture {
  std::array<MixerRow, Candidates::most> hidden;
  std::array<float, Candidates::most> probabilities;
};

/// Fills the first `tokens.size()` places of `out`.
void mix(const MixerWeights& weights, const ContextFeatures& context, std::span<const TokenFeatures> tokens,
         Mixture& out);

/// The likely tokens after `history`, which must not be empty.
Guesses predict_blend(const History& history, Sources sources, Breadth breadth, Candidates& scratch);

}  // namespace llmcore::drafting
