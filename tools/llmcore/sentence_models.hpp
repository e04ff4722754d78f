#pragma once

// What the commands that take a sentence model share.

#include <vector>

#include "llmcore/scorer/sentence_model.hpp"
#include "support/command.hpp"
#include "support/facts.hpp"

namespace llmcore::cli {

inline constexpr Option model_option{
    "--model", "MODEL",
    "A GGUF file, a Hugging Face folder or a sentence model (default: the built-in demo)"};

/// The small English and Chinese model that is built into the program.
SentenceModel load_demo_model(const SentenceModelOptions& options);

/// The files of `--model`.
TensorFile open_model(const Arguments& arguments);

/// What `--backend`, `--threads` and `--precision` ask for.
SentenceModelOptions model_options(const Arguments& arguments);

std::vector<Fact> describe_sentence_model(const SentenceModelSummary& model);

}  // namespace llmcore::cli
