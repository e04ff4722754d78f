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

/// Adds the features that lie from byte `first` up to byte `end`.
template <std::size_t first, std::size_t end, typename Features, std::size_t count>
void accumulate(Units& sums, const Features& features, const std::array<MixerRow, count>& rows) {
#pragma GCC unroll 32
  for (std::size_t offset = first; offset < end; offset += sizeof(float)) {
    const auto value = detail::load_unaligned<float>(reinterpret_cast<const std::byte*>(&features) + offset);
#pragma GCC unroll 8
    for (std::size_t unit = 0; unit < sums.size(); ++unit)
      sums[unit] += floats_at(rows[offset / sizeof(float)], unit) * value;
  }
}

/// Leaves out the features of a source that knows nothing of the context, which are all zero.
template <typename Features, std::size_t count>
Units accumulated(Units sums, const Features& features, const std::array<MixerRow, count>& rows,
                  const ContextFeatures& context) {
  constexpr std::size_t table = offsetof(Features, table);
  constexpr std::size_t memory = offsetof(Features, memory);
  accumulate<0, table>(sums, features, rows);
  if (context.table.order != 0) accumulate<table, memory>(sums, features, rows);
  if (context.memory.order != 0) accumulate<memory, sizeof(Features)>(sums, features, rows);
  return sums;
}

const MixerWeights& weights_for(const Table* table) {
  if (!table) return weights_without_table;
  return table->format() == DraftTableFormat::native ? weights_with_native_table : weights_with_ember_table;
}

}  // namespace

void mix(const MixerWeights& weights, const ContextFeatures& context, std::span<const TokenFeatures> tokens,
         Mixture& out) {
  constexpr float largest_score = 60;  // Keeps the sum of the exponentials finite.
  const Units shared = accumulated(std::bit_cast<Units>(weights.bias), context, weights.context, context);
  float total = 1;
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    Units hidden = accumulated(shared, tokens[i], weights.token, context);
    Floats sums{};
#pragma GCC unroll 8
    for (std::size_t unit = 0; unit < hidden.size(); ++unit) {
      hidden[unit] = hidden[unit] > 0 ? hidden[unit] : Floats{};
      sums += hidden[unit] * floats_at(weights.output, unit);
    }
    out.hidden[i] = std::bit_cast<MixerRow>(hidden);
    total += out.probabilities[i] = std::exp(std::min(sums[0] + sums[1] + sums[2] + sums[3], largest_score));
  }
  for (std::size_t i = 0; i < tokens.size(); ++i) out.probabilities[i] /= total;
}

Guesses predict_blend(const History& history, Sources sources, Breadth breadth, Candidates& scratch) {
  static_assert(Candidates::most <= Guesses::most);
  gather_candidates(history, sources, breadth, scratch);
  Mixture mixture;
  mix(weights_for(sources.table), scratch.context, {scratch.features.data(), scratch.count}, mixture);
  Guesses guesses;
  for (std::size_t i = 0; i < scratch.count; ++i)
    guesses.items[i] = {scratch.tokens[i], mixture.probabilities[i]};
  guesses.count = scratch.count;
  return guesses;
}

}  // namespace llmcore::drafting
