#include "scorer/transformer.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "backend/state.hpp"
#include "base/arithmetic.hpp"
#include "base/error.hpp"

namespace llmcore::scorer {
namespace {

/// Bounds the memory of the recorded operations when a batch is huge.
constexpr std::size_t passes_per_submission = 16;

/// A slot's key and value, padded to an odd number of cache lines: one head's keys in successive slots would
/// otherwise compete for a few sets of the processor's cache.
std::size_t key_value_stride(std::size_t width) {
  constexpr std::size_t line = 16;
  return (divide_up(2 * width, line) | 1) * line;
}

}  // namespace

std::size_t Transformer::slot_bytes(const SentenceModelConfig& config) {
  return (config.layers * key_value_stride(config.width) + config.width + 1) * sizeof(float);
}

Transformer::Transformer(const Model& model, std::size_t slots)
    : model_(model), width_(model.config.width), slots_(slots), recorder_(device_of(model.backend)) {
  const auto allocate = [&](std::size_t count) { return take(model.backend.allocate(count)); };
  const std::size_t stride = key_value_stride(width_);
  for (std::size_t layer = 0; layer < model.config.layers; ++layer) {
    keys_and_values_.push_back(allocate(slots * stride).view(0, stride));
  }
  hidden_ = allocate(slots * width_);
  log_normalizers_ = allocate(slots);
  stream_ = allocate(rows_per_pass * width_);
  narrow_ = allocate(rows_per_pass * width_);
  wide_ = allocate(rows_per_pass * 4 * width_);
}

void Transformer::score(const Plan& plan, std::span<float> values, Cancel cancel) {
  if (values.empty() && plan.slots.empty()) return;
  reserve(values_, values.size());
  record_plan(plan, {}, cancel);
  recorder_.download(values_, values);
  recorder_.run(cancel);
}

void Transformer::distribution(const Plan& plan, Slot slot, std::span<float> values, Cancel cancel) {
  reserve(values_, values.size());
  record_plan(plan, {&slot, 1}, cancel);
  fetch_hidden(plan_.wanted_slots, 1);
  recorder_.record(
      compute::Multiply{product({model_.tokens, {}, model_.head_precision}, narrow_, values_, 1)});
  if (!model_.config.self_normalized) {
    recorder_.record(LogSoftmax{.input = values_, .output = values_, .count = 1, .width = values.size()});
  }
  recorder_.download(values_, values);
  recorder_.run(cancel);
}

void Transformer::best_tokens(const Plan& plan, std::span<const Slot> slots, std::span<std::int32_t> tokens,
                              std::span<float> log_normalizers, Cancel cancel) {
  reserve(best_tokens_, tokens.size());
  reserve(values_, log_normalizers.size());
  record_plan(plan, slots, cancel);
  for (std::size_t first = 0; first < slots.size(); first += rows_per_pass) {
    const std::size_t count = std::min(rows_per_pass, slots.size() - first);
    fetch_hidden(plan_.wanted_slots.view(first), count);
    recorder_.record(ReduceLogits{.head = model_.tokens,
                                  .input = narrow_,
                                  .count = count,
                                  .precision = model_.head_precision,
                                  .log_normalizers = values_.view(first),
                                  .best_tokens = best_tokens_.view(first)});
  }
  recorder_.download(best_tokens_, tokens);
  recorder_.download(values_, log_normalizers);
  recorder_.run(cancel);
}

template <typename T>
void Transformer::reserve(Buffer<T>& buffer, std::size_t size) const {
  if (!buffer || buffer.size() < size) buffer = take(model_.backend.allocate<T>(std::bit_ceil(size)));
}

void Transformer::record_plan(const Plan& plan, std::span<const Slot> wanted_slots, Cancel cancel) {
  recorder_.clear();  // A call that failed while recording left its operations.
  upload(plan, wanted_slots);
  for (std::size_t i = 0; i < plan.passes.size(); ++i) {
    if (i > 0 && i % passes_per_submission == 0) recorder_.run(cancel);
    record_rows(plan, plan.passes[i]);
    record_targets(plan, plan.passes[i]);
  }
}

/// Sends all the index arrays in one transfer.
void Transformer::upload(const Plan& plan, std::span<const Slot> wanted_slots) {
  const std::pair<Ids, Indices*> arrays[] = {
      {plan.tokens, &plan_.tokens},
      {plan.positions, &plan_.positions},
      {plan.slots, &plan_.slots},
      {plan.path_bounds, &plan_.path_bounds},
      {plan.paths, &plan_.paths},
      {plan.target_slots, &plan_.target_slots},
      {plan.target_tokens, &plan_.target_tokens},
      {wanted_slots, &plan_.wanted_slots},
  };
  std::size_t total = 0;
  for (const auto& [values, place] : arrays) total += values.size();
  reserve(indices_, total);
  packed_plan_.clear();
  for (const auto& [values, place] : arrays) {
    *place = indices_.view(packed_plan_.size());
    packed_plan_.insert(packed_plan_.end(), values.begin(), values.end());
  }
  recorder_.upload(packed_plan_, indices_);
}

void Transformer::record_rows(const Plan& plan, const Plan::Pass& pass) {
  if (pass.rows == 0) return;
  const Ids positions = Ids(plan.positions).subspan(pass.first_row, pass.rows);
  const auto longest_path =
      static_cast<std::size_t>(*std::max_element(positions.begin(), positions.end())) + 1;
  const auto rows_from = [&](std::size_t skipped) {
    return Rows{.first = pass.first_row + skipped,
                .count = pass.rows - skipped,
                .longest_path = longest_path,
                .stream = stream_.view(skipped * width_),
                .qkv = wide_.view(skipped * 3 * width_, 3 * width_)};
  };
  const Rows all = rows_from(0);
  const Rows predicting = rows_from(pass.key_rows);

  embed(all);
  for (std::size_t layer = 0; layer < model_.blocks.size(); ++layer) {
    store_keys(layer, all);
    // Nothing reads what the last layer makes of a row that predicts nothing.
    const Rows& rows = layer + 1 < model_.blocks.size() ? all : predicting;
    attend(layer, rows);
    feed_forward(model_.blocks[layer], rows);
  }
  store_hidden(predicting, plan.goal);
}

void Transformer::record_targets(const Plan& plan, const Plan::Pass& pass) {
  const bool normalized = plan.goal == Stage::normalized;
  recorder_.record(
      TargetLogProbabilities{.head = model_.tokens,
                             .input = hidden_,
                             .input_count = slots_,
                             .log_normalizers = normalized ? log_normalizers_ : Buffer<float>(),
                             .from = plan_.target_slots.view(pass.first_target),
                             .targets = plan_.target_tokens.view(pass.first_target),
                             .count = pass.targets,
                             .output = values_.view(pass.first_target),
                             .precision = normalized ? model_.head_precision : Precision::exact});
}

void Transformer::embed(const Rows& rows) {
  recorder_.record(CopyRows{.input = model_.positions,
                            .output = rows.stream,
                            .count = rows.count,
                            .width = width_,
                            .from = plan_.positions.view(rows.first),
                            .input_count = model_.config.context_length});
  recorder_.record(compute::Gather{.matrix = model_.tokens,
                                   .ids = plan_.tokens.view(rows.first),
                                   .count = rows.count,
                                   .output = rows.stream,
                                   .accumulate = true});
}

/// Computes queries, keys and values, and puts the last two in the cache.
void Transformer::store_keys(std::size_t layer, const Rows& rows) {
  const Block& block = model_.blocks[layer];
  normalize(block.ln1, rows);
  recorder_.record(compute::Multiply{product(block.qkv, narrow_, rows.qkv, rows.count)});
  recorder_.record(CopyRows{.input = rows.qkv.view(width_, rows.qkv.stride()),
                            .output = keys_and_values_[layer],
                            .count = rows.count,
                            .width = 2 * width_,
                            .to = plan_.slots.view(rows.first),
                            .output_count = slots_});
}

void Transformer::attend(std::size_t layer, const Rows& rows) {
  const Buffer<float>& cache = keys_and_values_[layer];
  const std::size_t head_width = width_ / model_.config.heads;
  recorder_.record(Attention{.queries = rows.qkv,
                             .output = narrow_,
                             .count = rows.count,
                             .heads = {model_.config.heads, model_.config.heads, head_width},
                             .scale = 1 / std::sqrt(static_cast<float>(head_width)),
                             .cache = {cache, cache.view(width_, cache.stride()), slots_},
                             .slots = plan_.paths,
                             .paths = plan_.path_bounds.view(3 * rows.first),
                             .max_length = rows.longest_path,
                             .precision = Precision::exact});
  Product projection = product(model_.blocks[layer].proj, narrow_, rows.stream, rows.count);
  projection.residual = rows.stream;
  recorder_.record(compute::Multiply{std::move(projection)});
}

void Transformer::feed_forward(const Block& block, const Rows& rows) {
  normalize(block.ln2, rows);
  Product up = product(block.fc, narrow_, wide_, rows.count);
  up.activation = model_.config.gelu_tanh ? Activation::gelu_tanh : Activation::gelu;
  recorder_.record(compute::Multiply{std::move(up)});
  Product down = product(block.out, wide_, rows.stream, rows.count);
  down.residual = rows.stream;
  recorder_.record(compute::Multiply{std::move(down)});
}

/// Caches what a later call needs to price any token after these rows with one dot product.
void Transformer::store_hidden(const Rows& rows, Stage goal) {
  const Indices slots = plan_.slots.view(rows.first);
  normalize(model_.ln_f, rows);
  recorder_.record(CopyRows{.input = narrow_,
                            .output = hidden_,
                            .count = rows.count,
                            .width = width_,
                            .to = slots,
                            .output_count = slots_});
  if (goal != Stage::normalized) return;
  recorder_.record(ReduceLogits{.head = model_.tokens,
                                .input = narrow_,
                                .count = rows.count,
                                .precision = model_.head_precision,
                                .log_normalizers = wide_});
  recorder_.record(CopyRows{.input = wide_,
                            .output = log_normalizers_,
                            .count = rows.count,
                            .width = 1,
                            .to = slots,
                            .output_count = slots_});
}

void Transformer::normalize(const Norm& norm, const Rows& rows) {
  recorder_.record(llmcore::Norm{.input = rows.stream,
                                 .output = narrow_,
                                 .count = rows.count,
                                 .width = width_,
                                 .gain = norm.gain,
                                 .bias = norm.bias,
                                 .kind = NormKind::layer});
}

void Transformer::fetch_hidden(const Indices& slots, std::size_t count) {
  recorder_.record(CopyRows{.input = hidden_,
                            .output = narrow_,
                            .count = count,
                            .width = width_,
                            .from = slots,
                            .input_count = slots_});
}

Product Transformer::product(const Linear& linear, const Buffer<float>& input, const Buffer<float>& output,
                             std::size_t count) const {
  return {.matrix = linear.weight,
          .input = input,
          .output = output,
          .count = count,
          .precision = linear.precision,
          .bias = linear.bias};
}

}  // namespace llmcore::scorer
