#include "scorer/runner.hpp"

#include <algorithm>
#include <bit>

#include "backend/state.hpp"
#include "base/error.hpp"

namespace llmcore::scorer {
namespace {

/// Bounds the memory of the recorded operations when a batch is huge.
constexpr std::size_t rows_per_submission = 2048;
/// Drafts of different sizes each have a shape. The CPU records too fast to need more than one.
constexpr std::size_t most_gpu_recordings = 16;

/// Lengths are rounded up, so that one recording serves a text as it grows.
std::size_t length_class(std::size_t length) { return std::bit_ceil(std::max<std::size_t>(length, 256)); }

std::size_t max_length_of(const Plan& plan, const Plan::Pass& pass) {
  std::int32_t last = 0;
  for (const std::int32_t position : Ids(plan.positions).subspan(pass.first_row, pass.rows))
    last = std::max(last, position);
  return length_class(static_cast<std::size_t>(last) + 1);
}

}  // namespace

Runner::Runner(const Model& model)
    : model_(model),
      on_host_(device_of(model.backend)->is_host()),
      // Small weights stay in the processor's cache between passes, and so do the vectors of a short one.
      rows_per_pass_(on_host_ && model.matrix_bytes < (std::size_t{32} << 20) ? 128 : 512),
      cache_(model),
      transformer_(model, cache_) {
  recordings_.emplace_back(device_of(model.backend));
}

void Runner::grow_cache(std::size_t slots) {
  forget_recordings();
  cache_.grow(slots, recordings_.front().recorder);
}

std::span<float> Runner::run(const Plan& plan, Answer answer, Cancel cancel) {
  const std::size_t predictions = plan.predictions.size();
  const std::size_t values = answer == Answer::targets       ? plan.target_tokens.size()
                             : answer == Answer::best_tokens ? predictions
                                                             : predictions * model_.config.vocab_size;
  if (values == 0 && plan.slots.empty()) return {};
  const std::size_t tokens = answer == Answer::best_tokens ? predictions : 0;
  if (transformer_.reserve(std::min(std::max(plan.slots.size(), predictions), rows_per_pass_)))
    forget_recordings();
  reserve(values_, values);
  reserve(best_tokens_, tokens);
  const std::size_t indices = pack(plan);

  std::optional<Shape> shape;
  if (const Plan::Pass& pass = plan.passes.front(); plan.passes.size() == 1) {
    shape = {static_cast<std::size_t>(answer),
             static_cast<std::size_t>(plan.goal),
             pass.rows,
             pass.key_rows,
             pass.targets,
             predictions,
             max_length_of(plan, pass),
             indices};
  }
  Recording& recording = recording_for(shape);
  compute::Recorder& recorder = recording.recorder;
  if (!recording.shape) {
    recorder.upload<std::int32_t>(std::span(indices_.host).first(indices), indices_.device);
    for (std::size_t i = 0; i < plan.passes.size(); ++i) {
      if (i > 0 && i % (rows_per_submission / rows_per_pass_) == 0) recorder.run(cancel);
      record_pass(plan, plan.passes[i], recorder);
    }
    record_predictions(predictions, answer, recorder);
    recorder.download<float>(values_.device, std::span(values_.host).first(values));
    recorder.download<std::int32_t>(best_tokens_.device, std::span(best_tokens_.host).first(tokens));
    if (shape) recorder.freeze();
    recording.shape = shape;
  }
  recorder.run(cancel);
  return std::span(values_.host).first(values);
}

template <typename T>
void Runner::reserve(Mirrored<T>& memory, std::size_t size) {
  if (memory.device && memory.device.size() >= size) return;
  forget_recordings();
  size = std::max({size, 2 * memory.device.size(), std::size_t{64}});
  memory.host.resize(size);
  memory.device = take(model_.backend.allocate<T>(size));
}

void Runner::forget_recordings() {
  for (Recording& recording : recordings_) {
    recording.recorder.clear();
    recording.shape.reset();
  }
}

/// The recording of that shape, or else an empty one.
Runner::Recording& Runner::recording_for(const std::optional<Shape>& shape) {
  const auto find = [&](const std::optional<Shape>& wanted) {
    return std::find_if(recordings_.begin(), recordings_.end(),
                        [&](const Recording& each) { return each.shape == wanted; });
  };
  auto found = find(shape);
  if (found == recordings_.end() || !shape) {
    found = find(std::nullopt);
    if (found == recordings_.end()) {
      if (!on_host_ && recordings_.size() < most_gpu_recordings)
        recordings_.emplace_back(device_of(model_.backend));
      found = std::prev(recordings_.end());
    }
    found->recorder.clear();  // A call that failed while recording left its operations.
    found->shape.reset();
  }
  recordings_.splice(recordings_.begin(), recordings_, found);
  return *found;
}

std::size_t Runner::pack(const Plan& plan) {
  // The list of slots comes last, because it alone has a length that the shape leaves open.
  const std::pair<Ids, Indices*> arrays[] = {
      {plan.tokens, &plan_.rows.tokens},        {plan.positions, &plan_.rows.positions},
      {plan.slots, &plan_.rows.slots},          {plan.path_bounds, &plan_.rows.paths},
      {plan.target_slots, &plan_.target_slots}, {plan.target_tokens, &plan_.target_tokens},
      {plan.predictions, &plan_.predictions},   {plan.paths, &plan_.rows.listed_slots},
  };
  std::size_t total = length_class(plan.paths.size()) - plan.paths.size();
  for (const auto& [values, place] : arrays) total += values.size();
  reserve(indices_, total);
  plan_.rows.count = plan.slots.size();
  std::size_t packed = 0;
  for (const auto& [values, place] : arrays) {
    *place = indices_.device.view(packed);
    std::copy(values.begin(), values.end(), indices_.host.data() + packed);
    packed += values.size();
  }
  return total;
}

void Runner::record_pass(const Plan& plan, const Plan::Pass& pass, compute::Recorder& recorder) const {
  const bool normalized = plan.goal == Stage::normalized;
  if (pass.rows > 0) {
    Rows rows = plan_.rows.from(pass.first_row);
    rows.count = pass.rows;
    rows.max_length = max_length_of(plan, pass);
    transformer_.forward(rows, pass.key_rows, recorder);
    if (normalized) transformer_.store_normalizers(rows.from(pass.key_rows), recorder);
  }
  // A logit must be the very one that went into its normaliser, or a probability could exceed 1.
  recorder.record(
      TargetLogProbabilities{.head = model_.head.weight,
                             .input = cache_.hidden(),
                             .input_count = cache_.slots(),
                             .log_normalizers = normalized ? cache_.log_normalizers() : Buffer<float>(),
                             .from = plan_.target_slots.view(pass.first_target),
                             .targets = plan_.target_tokens.view(pass.first_target),
                             .count = pass.targets,
                             .output = values_.device.view(pass.first_target),
                             .precision = normalized ? model_.head.precision : Precision::exact});
}

void Runner::record_predictions(std::size_t total, Answer answer, compute::Recorder& recorder) const {
  const Linear& head = model_.head;
  const std::size_t vocabulary = model_.config.vocab_size;
  for (std::size_t first = 0; first < total; first += rows_per_pass_) {
    const std::size_t count = std::min(rows_per_pass_, total - first);
    const Buffer<float>& hidden = transformer_.fetch_hidden(plan_.predictions.view(first), count, recorder);
    if (answer == Answer::best_tokens) {
      recorder.record(ReduceLogits{head.weight, hidden, count, head.precision, values_.device.view(first),
                                   best_tokens_.device.view(first)});
      continue;
    }
    const Buffer<float> logits = values_.device.view(first * vocabulary);
    recorder.record(compute::Multiply{{.matrix = head.weight,
                                       .input = hidden,
                                       .output = logits,
                                       .count = count,
                                       .precision = head.precision}});
    if (answer == Answer::distributions) recorder.record(LogSoftmax{logits, logits, count, vocabulary});
  }
}

}  // namespace llmcore::scorer
