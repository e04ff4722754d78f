#pragma once

// What the commands that take a sentence model share.

#include <vector>

#include "llmcore/scorer/sentence_model.hpp"
#include "support/command.hpp"
#include "support/facts.hpp"

namespace llmcore::cli {

inline constexpr Option model_option{"--model", "FILE",
                                     "A sentence model (default: the built-in demo model)"};

/// The small English and Chinese model that is built into the program.
SentenceModel load_demo_model(const SentenceModelOptions& options);

/// The model that `--model`, `--backend`, `--threads` and `--precision` ask for.
SentenceModel load_model(const Arguments& arguments);

std::vector<Fact> describe_sentence_model(const SentenceModelSummary& model);

}  // namespace llmcore::cli
