#pragma once

#include <cstdint>
#include <random>
#include <span>

#include "draft/blend/mixer.hpp"

namespace llmcore::fit {

struct Example {
  drafting::Candidates candidates;
  std::int32_t next_token = 0;
};

/// Minimises the cross-entropy of the mixer on `examples` with Adam.
drafting::MixerWeights fit_mixer(std::span<const Example> examples, std::mt19937& random);

}  // namespace llmcore::fit
