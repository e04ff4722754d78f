// What the attention kernels share: their buffers, the work of a workgroup, and which keys each of its rows sees.
//
// A row is one head of one query. A workgroup takes `workgroup_rows` that have the same key head, and one of `splits`
// stretches of their positions. Those number the entries of the list that any row shares, and then the entries from
// the first branch to the last. A piece is eight values of a head.

BUFFER(1, writeonly buffer, float, outputs)  // With splits, the input of merge_attention.comp.
BUFFER(2, readonly buffer, uvec4, queries)
BUFFER(3, readonly buffer, uvec4, keys)
BUFFER(4, readonly buffer, uvec4, values)
BUFFER(5, readonly buffer, uint, slots)
BUFFER(6, readonly buffer, uint, paths)
ARGUMENTS(AttentionArguments, 6)

const uint pieces = (head_width + 7u) / 8u;
const uint no_slot = 0xFFFFFFFFu;

// The end of a row's shared entries, and the ends of its branch. All are 0 if there is no such row or path.
shared uvec4 row_paths[64];

struct Task {
  uint key_head, first_row, split;
  uint shared_end;
  uint shift;       // From an entry of a branch to its position. It may wrap around.
  uint begin, end;  // The positions of this split.
};

// Later queries come first, because their paths tend to be longer.
Task locate_rows() {
  const uint tile = workgroup_index() / args.key_heads / splits;
  const uint first_row = (divide_up(args.count * args.group, workgroup_rows) - 1u - tile) * workgroup_rows;
  return Task(workgroup_index() % args.key_heads, first_row, workgroup_index() / args.key_heads % splits, 0u, 0u, 0u, 0u);
}

bool has_row(Task task, uint row) { return task.first_row + row < args.count * args.group; }
uint query_of(Task task, uint row) { return min((task.first_row + row) / args.group, args.count - 1u); }
uint head_of(Task task, uint row) { return task.key_head * args.group + (task.first_row + row) % args.group; }

void stage_paths(Task task) {
  const uint row = gl_LocalInvocationID.x;
  if (row >= workgroup_rows) return;
  const uint query = query_of(task, row);
  const uint common_end = AT(paths, query, 0u), begin = AT(paths, query, 1u), end = AT(paths, query, 2u);
  const bool valid = has_row(task, row) && max(common_end, end) <= args.list_length && begin <= end &&
                     common_end + (end - begin) <= args.max_length;
  row_paths[row] = !valid ? uvec4(0u) : begin < end ? uvec4(common_end, begin, end, 0u) : uvec4(common_end, 0u, 0u, 0u);
}

// The heads of a query have the same path, so loops over paths take one row of each.
uint query_count() { return divide_up(workgroup_rows - 1u, args.group) + 1u; }
uvec4 query_path(uint query) { return row_paths[min(query * args.group, workgroup_rows - 1u)]; }

// Follows `stage_paths` and a barrier.
void locate_positions(inout Task task) {
  uint first_entry = 0xFFFFFFFFu, last_entry = 0u;
  for (uint query = 0u; query < query_count(); ++query) {
    const uvec4 path = query_path(query);
    task.shared_end = max(task.shared_end, path.x);
    first_entry = min(first_entry, path.z > 0u ? path.y : 0xFFFFFFFFu);
    last_entry = max(last_entry, path.z);
  }
  task.shift = task.shared_end - min(first_entry, last_entry);
  const uint positions = last_entry + task.shift;
  const uint share = divide_up(divide_up(positions, splits), tile_keys) * tile_keys;
  task.begin = min(task.split * share, positions);
  task.end = task.begin + min(share, positions - task.begin);
}

uint bits_before(uint end, uint first) {
  const uint count = end - min(end, first);
  return count >= 32u ? 0xFFFFFFFFu : (1u << count) - 1u;
}

// A bit for each of the 32 positions from `first`: whether a row with this path sees it.
uint seen_bits(Task task, uvec4 path, uint first) {
  const uint branch = bits_before(path.z + task.shift, first) & ~bits_before(path.y + task.shift, first);
  return (bits_before(path.x, first) | branch) & bits_before(task.end, first);
}

// The first position from this one on that any row sees, or else one at or past the end.
uint next_seen(Task task, uint position) {
  if (position < task.shared_end || position >= task.end) return position;
  uint next = task.end;
  for (uint query = 0u; query < query_count(); ++query) {
    const uvec4 path = query_path(query);
    if (path.z > position - task.shift) next = min(next, max(path.y + task.shift, position));
  }
  return next;
}

// Slots that no row sees count as none, because they may hold anything.
uint slot_at(Task task, uint position) {
  if (position >= task.end || next_seen(task, position) != position) return no_slot;
  const uint entry = position < task.shared_end ? position : position - task.shift;
  const uint slot = IS_BOUND(slots) ? AT(slots, 0u, entry) : entry;
  return slot < args.cache_slots ? slot : no_slot;
}

struct Piece {
  vec4 low, high;
};

const uint in_queries = 0u, in_keys = 1u, in_values = 2u;

uvec4 load_words(uint source, uint index) {
  return source == in_queries ? queries[index] : source == in_keys ? keys[index] : values[index];
}

// Four words from word `offset` of a head, with zeros past its end. `aligned_input` promises whole, aligned pieces.
uvec4 head_words(uint source, uint start, uint offset, uint words) {
  if (aligned_input != 0u) return load_words(source, (start + offset) / 4u);
  uvec4 four;
  [[unroll]] for (uint i = 0u; i < 4u; ++i) {
    const uint index = start + min(offset + i, words - 1u);
    four[i] = offset + i < words ? load_words(source, index / 4u)[index % 4u] : 0u;
  }
  return four;
}

Piece query_piece(Task task, uint row, uint piece) {
  const uint start = INDEX(queries, query_of(task, row), head_of(task, row) * head_width);
  return Piece(uintBitsToFloat(head_words(in_queries, start, 8u * piece, head_width)),
               uintBitsToFloat(head_words(in_queries, start, 8u * piece + 4u, head_width)));
}

// Slot 0 stands in for none, so that no load waits for a branch.
uint cached_head(Task task, uint source, uint slot) {
  return locate(views[source == in_keys ? keys_view : values_view], slot == no_slot ? 0u : slot,
                task.key_head * (head_width >> half_cache));
}

// A piece as it lies in the cache. One in F16 has only the first half.
struct Stored {
  uvec4 low, high;
};

Stored load_stored(Task task, uint source, uint slot, uint piece) {
  const uint start = cached_head(task, source, slot);
  if (half_cache != 0u) return Stored(head_words(source, start, 4u * piece, head_width / 2u), uvec4(0u));
  return Stored(head_words(source, start, 8u * piece, head_width), head_words(source, start, 8u * piece + 4u, head_width));
}

// Without a slot a key is NaN, which spoils just the rows that see it, and a value is zero.
Stored checked(Stored stored, uint source, uint slot) {
  const uvec4 none = uvec4(slot == no_slot ? 0xFFFFFFFFu : 0u);
  return source == in_keys ? Stored(stored.low | none, stored.high | none) : Stored(stored.low & ~none, stored.high & ~none);
}

Piece piece_of(Stored stored) {
  if (half_cache == 0u) return Piece(uintBitsToFloat(stored.low), uintBitsToFloat(stored.high));
  const vec2 a = unpackHalf2x16(stored.low.x), b = unpackHalf2x16(stored.low.y);
  const vec2 c = unpackHalf2x16(stored.low.z), d = unpackHalf2x16(stored.low.w);
  return Piece(vec4(a.x, a.y, b.x, b.y), vec4(c.x, c.y, d.x, d.y));
}

Piece cached_piece(Task task, uint source, uint slot, uint piece) {
  return piece_of(checked(load_stored(task, source, slot, piece), source, slot));
}

const uint no_row = 0xFFFFFFFFu;

uint output_start(Task task, uint row) {
  const uint stride = splits == 1u ? head_width : split_header + head_width;
  return has_row(task, row) ? INDEX(outputs, query_of(task, row), (head_of(task, row) * splits + task.split) * stride) : no_row;
}

// One column of a row: `sum` is that of the values and `total` that of their weights, exp(score - peak).
void write_column(uint start, uint column, float sum, float peak, float total) {
  if (start == no_row) return;
  if (splits == 1u) {
    outputs[start + column] = weighted_mean(sum, total);
    return;
  }
  outputs[start + split_header + column] = sum;
  if (column != 0u) return;
  outputs[start] = peak;
  outputs[start + 1u] = total;
}
