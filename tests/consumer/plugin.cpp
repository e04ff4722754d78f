// A shared library with llmcore inside.

#include <llmcore/llmcore.hpp>

#include "must.hpp"

double score_in_plugin(const char* model_path) {
  const auto model = must(llmcore::SentenceModel::load_file(model_path));
  return must(model.score_sentences("It is hard to ", {"recognize speech"}))[0];
}
