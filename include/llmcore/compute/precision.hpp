#pragma once

namespace llmcore {

/// How finely a product keeps its input vectors. Unless this is `exact`, weights that are floats may be
/// rounded too. The bounds are the relative RMS error of a product on Gaussian input.
///
/// They hold for inputs of magnitude 1e-30 to 1e30. Far smaller ones may count as zero, and far larger ones
/// may overflow before the weights' scales apply. A NaN or an infinity spoils all the sums of its own vector,
/// and no others. A backend keeps more bits where that is no slower.
///
/// On the CPU, 32 inputs share a scale: 128 for blocks of 256 or more with integer sub-blocks, such as the K
/// formats, and 64 for int8 rows. Inputs keep 16 bits even at `fast` if there are column scales, and for
/// codes of over 6 bits without AVX-512 or NEON. FP8 and codebooks of up to 16 floats are rounded to integers
/// of 8 bits at `fast` and 12 at `high`, unless a pass over the matrix shows that this would come near the
/// bound. Other plain numbers stay floats; at `fast`, F16 and BF16 weights and their inputs are rounded to
/// BF16 if the processor multiplies that.
///
/// On a GPU, integer dot products have a scale for each 16 inputs, and round a codebook of floats to 16 bits
/// if each of its values keeps 11. Cooperative matrices take inputs and weights in F16, scaled by a power of
/// two so that none overflows, and sum in F32. At `high` they take the input in two F16 parts for int8, F16
/// and BF16 weights, and leave F32 weights to the F32 kernel.
enum class Precision {
  exact,  ///< F32: at most 1e-5.
  high,   ///< About 16 bits or better: at most 1e-3.
  fast,   ///< 8 bits or better: at most 1e-2.
};

}  // namespace llmcore
