// The vectors and columns that a workgroup of a product takes. The includer declares `args` and `routes`.

struct Batch {
  uint first;  // Its first output vector, or where `routes` lists them.
  uint size;
  uint expert;
};

uint batch_count() { return divide_up(args.count, batch_size); }

Batch locate_batch(uint index) {
  const uint used = args.outputs_per_token;
  if (routing == by_ids) return Batch(index, 1u, AT(routes, index / used, index % used));
  if (routing == by_batches) {
    return Batch(INDEX(routes, index, batch_header), AT(routes, index, 1u), AT(routes, index, 0u));
  }
  return Batch(index * batch_size, min(batch_size, args.count - index * batch_size), 0u);
}

// For vector `v` of a batch that is not empty. Any past its end stand for its last.
uint output_vector(Batch batch, uint v) {
  const uint place = batch.first + min(v, batch.size - 1u);
  return routing == by_batches ? routes[place] : place;
}

uint input_vector(Batch batch, uint v) {
  return routing == unrouted ? output_vector(batch, v) : output_vector(batch, v) / args.outputs_per_input;
}

vec4 zeroed_outside(vec4 values, uint column) {
  const uvec4 columns = column - args.column_begin + uvec4(0u, 1u, 2u, 3u);
  return mix(vec4(0.0), values, lessThan(columns, uvec4(args.column_end - args.column_begin)));
}

// A zero in the input does not cancel a weight that is not finite.
vec4 masked(vec4 weights, uint column) { return cuts_units != 0u ? zeroed_outside(weights, column) : weights; }
