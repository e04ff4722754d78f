// Reductions over a workgroup of a multiple of 16 threads, at most REDUCED_THREADS. Every thread calls, and gets the result.

#ifndef REDUCED_THREADS
#define REDUCED_THREADS 1024
#endif

shared float reduced[REDUCED_THREADS];
shared float reduced_lanes[16];

float combined(float a, float b, bool greatest) { return greatest ? max(a, b) : a + b; }

float reduce(float value, bool greatest) {
  const uint thread = gl_LocalInvocationID.x;
  reduced[thread] = value;
  barrier();
  if (thread < 16u) {
    [[unroll]] for (uint i = 16u; i < gl_WorkGroupSize.x; i += 16u) value = combined(value, reduced[thread + i], greatest);
    reduced_lanes[thread] = value;
  }
  barrier();
  value = reduced_lanes[0];
  [[unroll]] for (uint i = 1u; i < 16u; ++i) value = combined(value, reduced_lanes[i], greatest);
  return value;
}

float workgroup_sum(float value) { return reduce(value, false); }
float workgroup_max(float value) { return reduce(value, true); }
