// What the host and the shaders agree on besides constants.inc, in what is both C++ and GLSL.

const uint tile_rows = 32u;
const uint unit_columns = 128u;
const uint unit_quads = unit_columns / 4u;
/// Integer dot products take the input in groups of this many columns, which share a scale.
const uint group_columns = 16u;
const uint unit_groups = unit_columns / group_columns;
const uint codebook_capacity = 256u;

/// Arguments are followed by a view for each binding: the stride of its vectors, above the offset of the first.
const uint view_offset_bits = 6u;
const uint no_view = 0xFFFFFFFFu;

const uint type_none = 0u, type_u8 = 1u, type_f16 = 2u, type_bf16 = 3u, type_f32 = 4u;
const uint top_ieee = 0u, top_last_is_nan = 2u, top_minus_zero_is_nan = 4u;
const uint no_activation = 0u, gelu = 1u, gelu_tanh = 2u, silu = 3u;
/// What goes with a product: nothing; a gate's finished values; a gate, or a second product, to compute too.
const uint alone = 0u, finished_gate = 1u, fused_gate = 2u, fused_product = 3u;
/// How a product finds its experts: it has none; each vector has an id; or batch_experts.comp has made batches.
const uint unrouted = 0u, by_ids = 1u, by_batches = 2u;
/// Such a batch is its expert, its size, and then `batch_size` places for the indices of its output vectors.
const uint batch_header = 2u;
/// A softmax is cut into parts with this many values for each thread, and summarize_logits.comp describes each.
const uint thread_logits = 16u, summary_words = 3u;
/// The words before the sums that a split of an attention leaves for a head.
const uint split_header = 2u;

struct ProductArguments {
  Word row_begin, row_end;      // Of one expert, if there are any.
  Word chunk_begin, chunk_end;  // The rows that are bound.
  Word column_begin, column_end;
  Word row_units;
  Word count;  // Output vectors, or with `by_batches` the places for them.
  Word activation, other_activation;
  Word experts, expert_rows;
  Word outputs_per_token, outputs_per_input;
  float epsilon;  // With `normalizes`.
};

struct RouteArguments {
  Word count, outputs_per_token, experts;
};

struct ReorderArguments {
  Word count, width;
  Word column_begin, column_end;
};

/// `RowPhases`. A matrix that is not shifted has a count of 0.
struct Phases {
  Word count, block, columns, height, phase_rows;
};

struct ShiftArguments {
  Word count, width;
  Word column_begin, column_end;
  Word experts, outputs_per_token, outputs_per_input;
  Phases phases;
};

struct JoinArguments {
  Word count, width, row_begin, activation;
  Word experts, expert_rows, outputs_per_token;
  Word first_place, expert_places;  // Where a vector's sums start within each phase.
  Phases phases;
};

struct GatherArguments {
  Word count, columns;
  Word first_row;  // If there are no ids.
  Word accumulate;
  Word matrix_rows, chunk_begin, chunk_end, kept_columns;
  Phases phases;
};

struct TargetArguments {
  Word count, columns, input_count, matrix_rows, chunk_begin, chunk_end, kept_columns;
  Phases phases;
};

struct VectorArguments {
  Word count, width;
};

struct CopyArguments {
  Word count, width, input_count, output_count;
};

struct SoftmaxArguments {
  Word count, width, parts;
};

struct NormArguments {
  Word count, width, subtracts_mean;
  float epsilon;
};

struct ChoiceArguments {
  Word count, experts, used;
  Word summed;  // How many of the best the softmax is over.
};

struct ExpertSumArguments {
  Word count, used, width;
};

struct AttentionInputArguments {
  Word count, query_heads, key_heads;
  Word pairs, pairs_halves;
  Word cache_slots;
  float epsilon;
};

struct AttentionArguments {
  Word count, key_heads;
  Word group;  // The query heads of each.
  Word list_length, cache_slots, max_length;
  float scale;
};
