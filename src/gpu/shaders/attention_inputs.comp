#version 460
// A workgroup normalises and rotates one head of a vector's queries or keys. One of keys also stores it in the cache,
// with the head of values that goes with it.
#include "common.glsl"
#include "halves.glsl"
#define REDUCED_THREADS 64
#include "reduce.glsl"

BUFFER(1, buffer, float, queries)
BUFFER(2, writeonly buffer, uint, cached_keys)
BUFFER(3, writeonly buffer, uint, cached_values)
BUFFER(4, readonly buffer, float, keys)
BUFFER(5, readonly buffer, float, values)
BUFFER(6, readonly buffer, float, query_gains)
BUFFER(7, readonly buffer, float, key_gains)
BUFFER(8, readonly buffer, uint, frequencies)
BUFFER(9, readonly buffer, uint, positions)
BUFFER(10, readonly buffer, uint, slots)
ARGUMENTS(AttentionInputArguments, 10)

shared float head[1024];

// The angle of a pair in 2^-32 turns. What the low word of the frequency adds is a fraction of the position.
uint angle_of(uint position, uint pair) {
  const float low = float(AT(frequencies, 0u, 2u * pair) >> 8) / 16777216.0;
  return position * AT(frequencies, 0u, 2u * pair + 1u) + uint(float(position) * low);
}

// By Taylor's series around the nearest quarter turn. Vulkan lets the built-in functions be wrong by 2^-11.
vec2 cosine_and_sine(uint angle) {
  const uint quarter = angle + 0x20000000u >> 30;
  const float x = float(int(angle - (quarter << 30))) * (6.283185307179586 / 4294967296.0), y = x * x;
  const float sine = x + x * y * (-1.0 / 6.0 + y * (1.0 / 120.0 + y * (-1.0 / 5040.0 + y / 362880.0)));
  const float cosine = 1.0 + y * (-0.5 + y * (1.0 / 24.0 + y * (-1.0 / 720.0 + y / 40320.0)));
  const vec2 turned = quarter % 2u == 0u ? vec2(cosine, sine) : vec2(-sine, cosine);
  return quarter < 2u ? turned : -turned;
}

// Element `i` of a head in the cache is made of this value and the next.
uint first_value(uint i) { return i << half_cache; }

uint cached_element(float first, float next) {
  const vec4 rounded = nearest_halves(vec4(first, next, 0.0, 0.0));
  return half_cache != 0u ? packHalf2x16(vec2(rounded.x, rounded.y)) : floatBitsToUint(first);
}

void main() {
  const uint heads = args.query_heads + args.key_heads;
  const uint vector = workgroup_index() / heads, index = workgroup_index() % heads;
  if (vector >= args.count) return;
  const bool is_key = index >= args.query_heads;
  const uint start = (is_key ? index - args.query_heads : index) * head_width;
  const uint thread = gl_LocalInvocationID.x, threads = gl_WorkGroupSize.x;
  const uint slot = is_key ? AT(slots, 0u, vector) : 0u;
  const uint position = args.pairs > 0u ? AT(positions, 0u, vector) : 0u;

  const uint elements = head_width >> half_cache;
  const bool stores = is_key && slot < args.cache_slots;
  uint angle = thread < args.pairs ? angle_of(position, thread) : 0u;

  float squares = 0.0;
  [[unroll]] for (uint first = 0u; first < head_width; first += threads) {
    const uint i = min(first + thread, head_width - 1u);
    const float value = is_key ? AT(keys, vector, start + i) : AT(queries, vector, start + i);
    if (i != first + thread) continue;
    squares += value * value;
    head[i] = value;
  }
  for (uint i = thread; stores && i < elements; i += threads) {
    const uint at = INDEX(values, vector, start + first_value(i));
    AT(cached_values, slot, (start >> half_cache) + i) = cached_element(values[at], values[at + half_cache]);
  }
  if (is_key ? IS_BOUND(key_gains) : IS_BOUND(query_gains)) {
    const float scale = inversesqrt(workgroup_sum(squares) / float(head_width) + args.epsilon);
    for (uint i = thread; i < head_width; i += threads) {
      head[i] = head[i] * scale * (is_key ? AT(key_gains, 0u, i) : AT(query_gains, 0u, i));
    }
  }
  barrier();
  for (uint pair = thread; pair < args.pairs; pair += threads) {
    const uint first = args.pairs_halves != 0u ? pair : 2u * pair;
    const uint second = first + (args.pairs_halves != 0u ? args.pairs : 1u);
    if (pair != thread) angle = angle_of(position, pair);
    const vec2 turn = cosine_and_sine(angle);
    const float x = head[first], y = head[second];
    head[first] = x * turn.x - y * turn.y;
    head[second] = x * turn.y + y * turn.x;
  }
  barrier();
  for (uint i = thread; !is_key && i < head_width; i += threads) AT(queries, vector, start + i) = head[i];
  for (uint i = thread; stores && i < elements; i += threads) {
    AT(cached_keys, slot, (start >> half_cache) + i) = cached_element(head[first_value(i)], head[first_value(i) + half_cache]);
  }
}
