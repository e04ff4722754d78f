#include <vector>

#include "c/calls.hpp"
#include "llmcore/scorer/scorer.hpp"

using namespace llmcore;
using namespace llmcore::c;

struct llmcore_model {
  SentenceModel model;
};

struct llmcore_scorer {
  Scorer scorer;
};

namespace {

Scorer& scorer_of(llmcore_scorer* scorer) { return required(scorer, "scorer").scorer; }

}  // namespace

llmcore_status llmcore_model_load(const char* path, const llmcore_backend* backend,
                                  llmcore_precision precision, llmcore_model** model, llmcore_error** error) {
  return create(model, error, [&] {
    return take(SentenceModel::load_file(text(path, "path"), {backend_of(backend), precision_of(precision)}));
  });
}

void llmcore_model_free(llmcore_model* model) { delete model; }

size_t llmcore_model_vocab_size(const llmcore_model* model) {
  return model ? model->model.config().vocab_size : 0;
}

llmcore_status llmcore_scorer_create(const llmcore_model* model, const llmcore_scorer_options* options,
                                     llmcore_scorer** scorer, llmcore_error** error) {
  return create(scorer, error, [&] {
    const llmcore_scorer_options given = read_optional_struct(options, "options");
    return take(Scorer::create(required(model, "model").model,
                               {given.typing ? ScoreRules::typing() : ScoreRules{},
                                given.cache_bytes > 0 ? given.cache_bytes : ScorerOptions::automatic}));
  });
}

void llmcore_scorer_free(llmcore_scorer* scorer) { delete scorer; }

llmcore_status llmcore_score(llmcore_scorer* scorer, const char* context, const char* const* texts,
                             size_t count, double* scores, llmcore_error** error) {
  return call(error, [&] {
    std::vector<std::string_view> views;
    for (const char* each : array(texts, count, "texts")) views.emplace_back(&required(each, "a text"));
    take(scorer_of(scorer).score(&required(context, "context"), views, array(scores, count, "scores")));
  });
}

llmcore_status llmcore_score_ids(llmcore_scorer* scorer, const int32_t* context, size_t context_count,
                                 const int32_t* const* texts, const size_t* lengths, size_t count,
                                 double* scores, llmcore_error** error) {
  return call(error, [&] {
    std::vector<std::vector<int32_t>> lists;
    for (const size_t length : array(lengths, count, "lengths")) {
      const std::span<const int32_t> ids =
          array(array(texts, count, "texts")[lists.size()], length, "a text");
      lists.emplace_back(ids.begin(), ids.end());
    }
    take(scorer_of(scorer).score_ids(array(context, context_count, "context"), lists,
                                     array(scores, count, "scores")));
  });
}

llmcore_status llmcore_next_log_probabilities(llmcore_scorer* scorer, const int32_t* ids, size_t count,
                                              float* values, size_t value_count, llmcore_error** error) {
  return call(error, [&] {
    take(scorer_of(scorer).next_log_probabilities(array(ids, count, "ids"),
                                                  array(values, value_count, "values")));
  });
}

llmcore_status llmcore_best_next(llmcore_scorer* scorer, const int32_t* context, size_t context_count,
                                 const llmcore_draft* draft, int32_t* best, size_t best_count,
                                 llmcore_error** error) {
  return call(error, [&] {
    const llmcore_draft given = read_optional_struct(draft, "draft");
    const TokenTree tree{array(context, context_count, "context"), array(given.tokens, given.count, "tokens"),
                         array(given.parents, given.count, "parents")};
    take(scorer_of(scorer).best_next(tree, array(best, best_count, "best")));
  });
}
