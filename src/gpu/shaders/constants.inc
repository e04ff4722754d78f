// The constants of a pipeline, for C++ and GLSL alike. Each is a `uint` whose id is its line, so leave no gaps.
// Constant 0 is the number of threads in a workgroup. The first kind is a `PlanarForm`, the second a `ProductPlan`.
#line 1
CONSTANT(number_type)  // For plain numbers, which have no scales.
CONSTANT(low_bits)
CONSTANT(high_bits)
CONSTANT(multiplier)  // This and the biases are signed.
CONSTANT(code_bias)
CONSTANT(has_codebook)
CONSTANT(float8_mantissa_bits)  // 0 unless a code is an 8-bit float.
CONSTANT(float8_exponent_bias)
CONSTANT(float8_top)
CONSTANT(has_column_scales)
CONSTANT(has_factors)
CONSTANT(has_places)
CONSTANT(padding_units)
CONSTANT(minimum_is_zero)
CONSTANT(scale_words)
CONSTANT(min_multiplier_bits)
CONSTANT(scale_run)  // A run is its type, its columns << 8, and its first bit << 16.
CONSTANT(minimum_run)
CONSTANT(sub_scale_run)
CONSTANT(sub_minimum_run)
CONSTANT(sub_scale_bias)
CONSTANT(sub_minimum_bias)
CONSTANT(workgroup_rows)
CONSTANT(row_threads)
CONSTANT(thread_units)
CONSTANT(batch_size)
CONSTANT(input_parts)
CONSTANT(preload)
CONSTANT(keeps_subnormals)  // Whether F16 numbers may be subnormal, which takes a slower conversion.
CONSTANT(float8_as_halves)  // Whether every 8-bit float may be read by moving its bits into an F16.
CONSTANT(cuts_units)  // Whether a unit has weights outside the product's columns.
CONSTANT(aligned_input)
CONSTANT(sorts_input)  // Whether the kernel itself puts the input into the order of sorted columns.
CONSTANT(scaled_inputs)  // Who needs column scales applied: bit 0 for the product, bit 1 for its partner.
CONSTANT(partner)
CONSTANT(routing)
CONSTANT(resumes)  // The bias is the sum over earlier chunks of columns, which differs for each vector.
CONSTANT(copies)
CONSTANT(scaled_copies)  // A bit for each copy whose reader has column scales.
CONSTANT(byte_factor_bits)  // A `ByteForm`.
CONSTANT(byte_offset_bits)
CONSTANT(level_parts)
CONSTANT(stage_size)
CONSTANT(level_count)
CONSTANT(rounds_weights)  // Whether weights need rounding before they are packed as F16.
CONSTANT(in_place)
CONSTANT(subgroup_rows)
CONSTANT(subgroup_vectors)
CONSTANT(steps_ahead)
CONSTANT(half_arithmetic)  // Whether codes become weights by arithmetic in F16.
CONSTANT(normalizes)
CONSTANT(activations)  // A bit for each kind that the arguments may name,
CONSTANT(may_add)  // and whether they may have a residual. Code that cannot run still costs time.
CONSTANT(head_width)
CONSTANT(half_cache)
CONSTANT(tile_keys)
CONSTANT(splits)
