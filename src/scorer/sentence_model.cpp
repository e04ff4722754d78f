#include "llmcore/scorer/sentence_model.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

#include "base/error.hpp"
#include "scorer/model_file.hpp"
#include "scorer/session.hpp"

namespace llmcore {
namespace {

using State = detail::SentenceModelState;

std::shared_ptr<State> load_state(const TensorFile& file, const SentenceModelOptions& options) {
  auto state = std::make_shared<State>();
  state->model = std::make_shared<const scorer::Model>(scorer::load_model(file, options));
  return state;
}

/// Requires the state's mutex.
scorer::Session& shared_session(State& state) {
  return state.session ? *state.session : state.session.emplace(state.model, ScorerOptions{});
}

}  // namespace

SentenceModel::SentenceModel(std::shared_ptr<State> state) : state_(std::move(state)) {}

Result<SentenceModel> SentenceModel::load_file(const std::string& path, const SentenceModelOptions& options) {
  return guarded("", [&] { return take(load(take(TensorFile::open(path)), options)); });
}

Result<SentenceModel> SentenceModel::load(const TensorFile& file, const SentenceModelOptions& options) {
  return guarded("", [&] {
    return within(printable(file.name()), [&] { return SentenceModel(load_state(file, options)); });
  });
}

Result<SentenceModel> SentenceModel::load(std::span<const std::byte> bytes,
                                          const SentenceModelOptions& options) {
  return guarded("load a model",
                 [&] { return SentenceModel(load_state(take(TensorFile::from_bytes(bytes)), options)); });
}

Result<std::optional<SentenceModelSummary>> SentenceModel::summarize(const SafetensorsFile& file) {
  return guarded("", [&]() -> std::optional<SentenceModelSummary> {
    if (!scorer::is_sentence_model(file)) return std::nullopt;
    const scorer::ModelFile model(file);
    return SentenceModelSummary{.format = std::string(model.format()),
                                .config = model.config(),
                                .parameters = scorer::count_parameters(model.config()),
                                .weights = file.find_tensor("tok.weight")->dtype,
                                .has_vocabulary = !model.read_vocabulary().empty(),
                                .license = std::string(model.license()),
                                .attribution = std::string(model.attribution())};
  });
}

const SentenceModelConfig& SentenceModel::config() const noexcept { return state_->model->config; }
std::string_view SentenceModel::license() const noexcept { return state_->model->license; }
std::string_view SentenceModel::attribution() const noexcept { return state_->model->attribution; }
bool SentenceModel::has_vocabulary() const noexcept { return !state_->model->vocabulary.empty(); }

std::string_view SentenceModel::token(std::int32_t id) const noexcept {
  return state_->model->vocabulary.token(id);
}

Result<std::vector<std::int32_t>> SentenceModel::encode(std::string_view text) const {
  return guarded("encode", [&] {
    std::vector<std::int32_t> ids;
    state_->model->vocabulary.encode(text, ids);
    return ids;
  });
}

bool SentenceModel::knows(std::string_view text) const noexcept {
  const auto census = state_->model->vocabulary.count(text);
  return census && census->known == census->total;
}

std::size_t SentenceModel::known_characters(std::string_view text) const noexcept {
  const auto census = state_->model->vocabulary.count(text);
  return census ? census->known : 0;
}

Result<std::vector<double>> SentenceModel::score_sentences(std::string_view context,
                                                           const TextList& texts) const {
  return guarded("score_sentences", [&] {
    std::vector<double> scores(texts.size());
    const std::lock_guard lock(state_->mutex);
    shared_session(*state_).score(context, texts, scores, nullptr);
    return scores;
  });
}

Result<std::vector<float>> SentenceModel::next_log_probabilities(std::string_view text) const {
  return guarded("next_log_probabilities", [&] {
    std::vector<std::int32_t> ids;
    state_->model->vocabulary.encode(text, ids);
    ids.erase(ids.begin(),
              ids.end() - static_cast<std::ptrdiff_t>(std::min(ids.size(), context_length() - 1)));
    ids.insert(ids.begin(), bos_id);

    std::vector<float> values(config().vocab_size);
    const std::lock_guard lock(state_->mutex);
    shared_session(*state_).next_log_probabilities(ids, values, nullptr);
    return values;
  });
}

}  // namespace llmcore
