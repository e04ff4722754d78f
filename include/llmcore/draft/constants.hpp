#pragma once

#include <cstddef>
#include <cstdint>

namespace llmcore {

/// The longest context, in tokens, that a draft table can hold.
inline constexpr std::size_t max_draft_orders = 8;
/// The largest `DrafterOptions::max_tokens`.
inline constexpr std::size_t max_draft_tokens = std::size_t{1} << 20;
/// The same for a tree.
inline constexpr std::size_t max_draft_tree_tokens = 4096;

/// In the corpus of an `EMBERDT1` table this id is no token but a break between streams.
inline constexpr std::int32_t ember_break_id = 65535;

/// The usual threshold for drafts that come from a table alone.
inline constexpr double default_table_theta = 0.02;
/// The threshold of `DraftMode::blend` unless another is given.
inline constexpr double default_blend_theta = 0.03;

}  // namespace llmcore
