#version 460
// Puts input vectors into the order of a matrix whose columns are sorted, a value per thread. What the product's
// columns leave out becomes zero, as does the padding.
#include "common.glsl"

BUFFER(1, writeonly buffer, float, outputs)
BUFFER(2, readonly buffer, float, inputs)
BUFFER(3, readonly buffer, uint, tables)
ARGUMENTS(ReorderArguments, 2)

void main() {
  const uint vector = thread_index() / args.width;
  const uint column = thread_index() % args.width;
  if (vector >= args.count) return;
  const bool counts = column >= args.column_begin && column < args.column_end;
  const uint place = tables[has_codebook * 2u * codebook_capacity + column];
  outputs[INDEX(outputs, vector, place)] = counts ? inputs[INDEX(inputs, vector, column - args.column_begin)] : 0.0;
}
