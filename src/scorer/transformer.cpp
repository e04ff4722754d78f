#include "scorer/transformer.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.hpp"

namespace llmcore::scorer {

Rows Rows::from(std::size_t first) const {
  return {count - first, tokens.view(first), positions.view(first), slots.view(first), paths.view(3 * first),
          listed_slots,  max_length};
}

/// The steps of the forward pass, for the rows that are still in it.
class Transformer::Pass {
 public:
  Pass(const Transformer& owner, const Rows& rows, compute::Recorder& recorder)
      : model_(owner.model_),
        cache_(owner.cache_),
        scratch_(owner.scratch_),
        recorder_(recorder),
        width_(model_.config.width),
        rows_(rows),
        stream_(scratch_.stream),
        queries_(scratch_.wide.view(0, model_.blocks.front().query.weight.rows())) {}

  void embed() {
    if (model_.positions) {
      recorder_.record(CopyRows{.input = model_.positions,
                                .output = stream_,
                                .count = rows_.count,
                                .width = width_,
                                .from = rows_.positions,
                                .input_count = model_.config.context_length});
    }
    recorder_.record(
        compute::Gather{model_.tokens, rows_.tokens, rows_.count, stream_, bool(model_.positions)});
  }

  /// Computes queries, keys and values, and puts the last two in the cache.
  void store_keys(std::size_t layer) {
    const Block& block = model_.blocks[layer];
    AttentionInputs inputs{.queries = queries_,
                           .keys = scratch_.keys,
                           .values = scratch_.values,
                           .count = rows_.count,
                           .heads = model_.heads,
                           .query_gain = block.query_gain,
                           .key_gain = block.key_gain,
                           .epsilon = model_.epsilon,
                           .rope = model_.rope,
                           .cache = cache_.layer(layer),
                           .slots = rows_.slots};
    inputs.rope.positions = rows_.positions;
    normalize(block.attention_norm);
    recorder_.record(compute::Multiply{product(block.query, scratch_.narrow, queries_)});
    if (block.key.weight) {
      recorder_.record(compute::Multiply{product(block.key, scratch_.narrow, inputs.keys),
                                         product(block.value, scratch_.narrow, inputs.values)});
    } else {
      inputs.keys = queries_.view(width_, queries_.stride());
      inputs.values = queries_.view(2 * width_, queries_.stride());
    }
    recorder_.record(std::move(inputs));
  }

  void drop_rows(std::size_t count) {
    rows_ = rows_.from(count);
    stream_ = stream_.view(count * width_);
    queries_ = queries_.view(count * queries_.stride(), queries_.stride());
  }

  void attend(std::size_t layer) {
    recorder_.record(Attention{.queries = queries_,
                               .output = scratch_.narrow,
                               .count = rows_.count,
                               .heads = model_.heads,
                               .scale = 1 / std::sqrt(static_cast<float>(model_.heads.width)),
                               .cache = cache_.layer(layer),
                               .slots = rows_.listed_slots,
                               .paths = rows_.paths,
                               .max_length = rows_.max_length,
                               .precision = model_.attention_precision});
    add_to_stream(model_.blocks[layer].attended, scratch_.narrow);
  }

  void feed_forward(const Block& block) {
    normalize(block.feed_forward_norm);
    if (!block.router.weight) {
      widen(block, {});
      return add_to_stream(block.down, scratch_.wide);
    }
    const std::size_t used = model_.experts_used;
    recorder_.record(compute::Multiply{product(block.router, scratch_.narrow, scratch_.router_logits)});
    recorder_.record(Routing{scratch_.router_logits, rows_.count, model_.experts, used, scratch_.expert_ids,
                             scratch_.expert_weights, model_.renormalizes_experts});
    widen(block, {model_.experts, used, scratch_.expert_ids});
    Product down = product(block.down, scratch_.wide, scratch_.expert_outputs);
    down.experts = {model_.experts, used, scratch_.expert_ids, /*input_per_expert=*/true};
    recorder_.record(compute::Multiply{std::move(down)});
    recorder_.record(ExpertSum{scratch_.expert_outputs, scratch_.expert_weights, stream_, rows_.count, used,
                               width_, stream_});
  }

  /// Caches what a later call needs to price any token after these rows with one dot product.
  void store_hidden() {
    normalize(model_.final_norm);
    recorder_.record(CopyRows{.input = scratch_.narrow,
                              .output = cache_.hidden(),
                              .count = rows_.count,
                              .width = width_,
                              .to = rows_.slots,
                              .output_count = cache_.slots()});
  }

 private:
  Product product(const Linear& linear, const Buffer<float>& input, const Buffer<float>& output) const {
    return {.matrix = linear.weight,
            .input = input,
            .output = output,
            .count = rows_.count,
            .precision = linear.precision,
            .bias = linear.bias};
  }

  void normalize(const Gains& gains) {
    recorder_.record(Norm{stream_, scratch_.narrow, rows_.count, width_, gains.gain, gains.bias,
                          model_.norm_kind, model_.epsilon});
  }

  /// The first half of the feed-forward layer.
  void widen(const Block& block, const Experts& experts) {
    compute::Multiply multiply{product(block.up, scratch_.narrow, scratch_.wide)};
    if (block.gate.weight) {
      multiply = {product(block.gate, scratch_.narrow, {}), std::move(multiply.first), /*gated=*/true};
      multiply.second.experts = experts;
    }
    multiply.first.activation = model_.activation;
    multiply.first.experts = experts;
    recorder_.record(std::move(multiply));
  }

  void add_to_stream(const Linear& linear, const Buffer<float>& input) {
    Product sum = product(linear, input, stream_);
    sum.residual = stream_;
    recorder_.record(compute::Multiply{std::move(sum)});
  }

  const Model& model_;
  const Cache& cache_;
  const Scratch& scratch_;
  compute::Recorder& recorder_;
  std::size_t width_;
  Rows rows_;
  Buffer<float> stream_;
  Buffer<float> queries_;
};

bool Transformer::reserve(std::size_t rows) {
  if (rows <= rows_) return false;
  rows = std::bit_ceil(std::max<std::size_t>(rows, 32));
  const auto vectors = [&](std::size_t width) {
    return width == 0 ? Buffer<float>() : take(model_.backend.allocate(rows * width));
  };
  const Block& block = model_.blocks.front();
  const std::size_t width = model_.config.width;
  const std::size_t used = model_.experts == 0 ? 0 : model_.experts_used;
  scratch_ = {
      .stream = vectors(width),
      .narrow = vectors(std::max(width, block.attended.weight.columns())),
      .wide = vectors(std::max(block.query.weight.rows(), model_.experts_used * block.down.weight.columns())),
      .keys = vectors(block.key.weight.rows()),
      .values = vectors(block.value.weight.rows()),
      .router_logits = vectors(model_.experts),
      .expert_weights = vectors(used),
      .expert_outputs = vectors(used * width),
      .expert_ids = used == 0 ? Indices() : take(model_.backend.allocate<std::int32_t>(rows * used))};
  rows_ = rows;
  return true;
}

void Transformer::forward(const Rows& rows, std::size_t key_rows, compute::Recorder& recorder) const {
  Pass pass(*this, rows, recorder);
  pass.embed();
  for (std::size_t layer = 0; layer < model_.blocks.size(); ++layer) {
    pass.store_keys(layer);
    // Nothing reads what the last layer makes of a row that predicts nothing.
    if (layer + 1 == model_.blocks.size()) pass.drop_rows(key_rows);
    pass.attend(layer);
    pass.feed_forward(model_.blocks[layer]);
  }
  pass.store_hidden();
}

void Transformer::store_normalizers(const Rows& rows, compute::Recorder& recorder) const {
  recorder.record(
      ReduceLogits{model_.head.weight, scratch_.narrow, rows.count, model_.head.precision, scratch_.wide});
  recorder.record(CopyRows{.input = scratch_.wide,
                           .output = cache_.log_normalizers(),
                           .count = rows.count,
                           .width = 1,
                           .to = rows.slots,
                           .output_count = cache_.slots()});
}

const Buffer<float>& Transformer::fetch_hidden(const Indices& slots, std::size_t count,
                                               compute::Recorder& recorder) const {
  recorder.record(
      CopyRows{cache_.hidden(), scratch_.narrow, count, model_.config.width, slots, cache_.slots()});
  return scratch_.narrow;
}

}  // namespace llmcore::scorer
