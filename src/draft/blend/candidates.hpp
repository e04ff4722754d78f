#pragma once

// The tokens that the request and the table propose for the next position, with the evidence for each.

#include <array>
#include <cstddef>
#include <cstdint>

#include "draft/history.hpp"
#include "draft/table/table.hpp"

namespace llmcore::drafting {

/// Evidence about one token. Counts, lengths and distances are on a logarithmic scale; all lie near 0 to 1.
struct TokenFeatures {
  /// Its share of the recent followers of the request's suffix, level by level.
  std::array<float, History::levels> level_share{};
  // Its best match in the request: the longest, and of those the latest.
  float match_length = 0;
  float has_longest_match = 0;
  float match_distance = 0;
  float near_similarity = 0;  ///< Equal tokens among the last 8, gaps allowed.
  float far_similarity = 0;   ///< And among the last 32.
  // Its place in the passage that is being copied, or was until lately.
  float continues_copy = 0;
  float after_insertion = 0;
  float after_replacement = 0;
  float resumed_length = 0;
  // The token itself, anywhere in the request.
  float recency = 0;
  float repeats = 0;
  // The table, and the longest context in it that proposes the token.
  float table_probability = 0;
  float table_certainty = 0;  ///< The same, stretched near 1.
  float table_order = 0;
  float table_share = 0;
  float table_observations = 0;
  float rarity = 0;  ///< Of the token in the corpus.
};

/// Evidence that all tokens share.
struct ContextFeatures {
  float history_length = 0;
  float longest_match = 0;
  float longest_match_count = 0;
  float last_token_repeats = 0;
  float best_request_vote = 0;
  float copy_length = 0;
  float copy_gap = 0;
  float best_table_probability = 0;
  float table_order = 0;
  float table_share = 0;
  float table_observations = 0;
  float last_token_rarity = 0;
};

struct Candidates {
  static constexpr std::size_t most = 9;

  ContextFeatures context{};
  std::size_t count = 0;
  std::array<std::int32_t, most> tokens{};
  std::array<TokenFeatures, most> features{};
};

/// Fills `out` for the position after `history`, in a time that has a fixed bound. `table` may be null.
void gather_candidates(const History& history, const Table* table, Candidates& out);

}  // namespace llmcore::drafting
