#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "draft/blend/mixer.hpp"

namespace llmcore::fit {

/// Positions in a text, each with its candidates and the token that came.
class Examples {
 public:
  struct Example {
    drafting::ContextFeatures context;
    std::size_t first;  ///< Of its candidates.
    std::size_t count;
    std::size_t answer;  ///< The candidate that came, or `count` for none of them.
  };

  void add(const drafting::Candidates& candidates, std::int32_t next_token);
  std::span<const Example> all() const { return examples_; }
  std::span<const drafting::TokenFeatures> candidates_of(const Example& example) const {
    return std::span(features_).subspan(example.first, example.count);
  }

 private:
  std::vector<Example> examples_;
  std::vector<drafting::TokenFeatures> features_;
};

/// Minimises the cross-entropy of the mixer on `examples` with Adam.
drafting::MixerWeights fit_mixer(const Examples& examples, std::mt19937& random);

}  // namespace llmcore::fit
