#include "sentence_models.hpp"

#include "base/error.hpp"
#include "support/options.hpp"

namespace llmcore::embedded {
std::span<const std::byte> demo_model();
}

namespace llmcore::cli {

SentenceModel load_demo_model(const SentenceModelOptions& options) {
  return take(SentenceModel::load(embedded::demo_model(), options));
}

TensorFile open_model(const Arguments& arguments) {
  const auto path = arguments.text("--model");
  if (!path) return take(TensorFile::from_bytes(embedded::demo_model(), "the built-in model"));
  if (*path == "-" && (arguments.text("--batch") == "-" || arguments.text("--table") == "-"))
    wrong_usage("--model and another input cannot both read standard input");
  return take(TensorFile::open(*path));
}

SentenceModelOptions model_options(const Arguments& arguments) {
  const Precision precision = precision_of(arguments);
  return {.backend = open_backend(arguments), .precision = precision};
}

std::vector<Fact> describe_sentence_model(const SentenceModelSummary& model) {
  const SentenceModelConfig& config = model.config;
  std::vector<Fact> facts{
      fact("model_format", model.format),
      fact("parameters", model.parameters),
      fact("weights", model.weights),
      fact("vocab_size", config.vocab_size),
      fact("takes_text", model.has_vocabulary),
      fact("layers", config.layers),
      fact("heads", config.heads),
      fact("width", config.width),
      fact("context_length", config.context_length),
      fact("gelu_tanh", config.gelu_tanh),
      fact("self_normalized", config.self_normalized),
  };
  if (config.context_chars > 0) facts.push_back(fact("context_chars", config.context_chars));
  if (!model.license.empty()) facts.push_back(fact("license", model.license));
  if (!model.attribution.empty()) facts.push_back(fact("attribution", model.attribution));
  return facts;
}

}  // namespace llmcore::cli
