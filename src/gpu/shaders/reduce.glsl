// Reductions over a workgroup of a power of two threads, at most 256. Every thread calls, and gets the result.

shared float reduced[256];

float reduce(float value, bool greatest) {
  const uint thread = gl_LocalInvocationID.x;
  barrier();  // An earlier result may still be being read.
  reduced[thread] = value;
  for (uint width = gl_WorkGroupSize.x / 2u; width > 0u; width /= 2u) {
    barrier();
    if (thread < width) {
      const float other = reduced[thread + width];
      value = greatest ? max(value, other) : value + other;
      reduced[thread] = value;
    }
  }
  barrier();
  return reduced[0];
}

float workgroup_sum(float value) { return reduce(value, false); }
float workgroup_max(float value) { return reduce(value, true); }
