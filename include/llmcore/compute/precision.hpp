#pragma once

namespace llmcore {

/// How finely a product keeps its input vectors. Unless this is `exact`, weights that are floats may be
/// rounded too. The bounds are the relative RMS error of a product on Gaussian input.
enum class Precision {
  exact,  ///< F32: at most 1e-5.
  high,   ///< About 16 bits or better: at most 1e-3.
  fast,   ///< 8 bits or better: at most 1e-2.
};

}  // namespace llmcore
