#pragma once

// The tokens that the request, the table and the memory propose for the next position, with the evidence for
// each.
// The request proposes what followed earlier occurrences of its last 1 to 16 tokens, and the next token of a
// passage that is being copied, also after an edit has interrupted it.

#include <array>
#include <cstddef>
#include <cstdint>

#include "draft/history.hpp"
#include "draft/memory.hpp"
#include "draft/table/table.hpp"

namespace llmcore::drafting {

/// What a drafter draws on beside the request. Either may be null.
struct Sources {
  const Table* table = nullptr;
  const Memory* memory = nullptr;

  /// One more than the largest id that the model may produce.
  std::uint32_t id_limit() const {
    if (table) return table->layout().vocab_size;
    return memory ? memory->vocab_size() : native_id_limit + 1;
  }
};

/// Whether to find only the likeliest token or two, or also those that a tree may branch to.
enum class Breadth { narrow, wide };

/// What the table or the memory says of a token.
struct CountFeatures {
  float probability = 0;
  float log_probability = 0;  ///< The same, stretched near 0.
  float certainty = 0;        ///< And near 1.
  // The longest context that proposes the token.
  float order = 0;
  float share = 0;
  float observations = 0;
};

/// What the table or the memory says of the context.
struct CountContext {
  float best_probability = 0;
  // Its longest known suffix.
  float order = 0;
  float share = 0;
  float observations = 0;
  float last_token_rarity = 0;
  float size = 0;  ///< Of all the text that was counted.
};

/// Evidence about one token. Counts, lengths and distances are on a logarithmic scale; all lie near 0 to 1.
struct TokenFeatures {
  /// Its share of the recent followers of the request's suffix, level by level.
  std::array<float, History::levels> level_share{};
  float log_vote = 0;  ///< Their sum, stretched near 0.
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
  float rarity = 0;  ///< Of the token in the table's corpus.
  CountFeatures table{};
  CountFeatures memory{};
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
  float is_wide = 0;
  float has_runners_up = 0;  ///< The table, that is.
  CountContext table{};
  CountContext memory{};
};

struct Candidates {
  static constexpr std::size_t most = 17;

  ContextFeatures context{};
  std::size_t count = 0;
  std::array<std::int32_t, most> tokens{};
  std::array<TokenFeatures, most> features{};
};

/// Fills `out` for the position after `history`, in a time that has a fixed bound.
void gather_candidates(const History& history, Sources sources, Breadth breadth, Candidates& out);

}  // namespace llmcore::drafting
