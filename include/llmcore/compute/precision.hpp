#pragma once

namespace llmcore {

/// How finely a product keeps its input vectors. The CPU never rounds weights; a GPU may round them to F16
/// unless this is `exact`. The bounds are the relative RMS error of a product on Gaussian input.
enum class Precision {
  exact,  ///< F32: at most 1e-5.
  high,   ///< About 16 bits or better: at most 1e-3.
  fast,   ///< 8 bits or better: at most 1e-2.
};

}  // namespace llmcore
