// The folded copies of an output. The includer declares `args`, and defines COPIES_BINDING, the first of eight.

#define COPY(n)                                                                                        \
  BUFFER(COPIES_BINDING + 2 * n, writeonly buffer, float, copies##n)                                   \
  BUFFER(COPIES_BINDING + 2 * n + 1, read_early, float, copy_scales##n)                                \
  float copy_scale##n(uint element) {                                                                  \
    if ((scaled_copies >> n & 1u) == 0u) return 1.0;                                                   \
    return copy_scales##n[locate(views[COPIES_BINDING + 2 * n], 0u, element)];                         \
  }

COPY(0)
COPY(1)
COPY(2)
COPY(3)

vec4 load_copy_scales(uint element) {
  return vec4(copy_scale0(element), copy_scale1(element), copy_scale2(element), copy_scale3(element));
}

void write_copies(uint vector, uint element, float value, vec4 factors) {
  if (copies > 0u) AT(copies0, vector, element) = value * factors.x;
  if (copies > 1u) AT(copies1, vector, element) = value * factors.y;
  if (copies > 2u) AT(copies2, vector, element) = value * factors.z;
  if (copies > 3u) AT(copies3, vector, element) = value * factors.w;
}
