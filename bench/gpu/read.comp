#version 460
// Reads a buffer, and does nothing with it that would take time.
#extension GL_EXT_control_flow_attributes : require

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint loads = 4u;

layout(std430, binding = 1) writeonly buffer Sink { uint sink; };
layout(std430, binding = 2) readonly buffer Data { uvec4 data[]; };
layout(push_constant) uniform Arguments { uint unlikely; } args;

void main() {
  const uint first = gl_WorkGroupID.x * gl_WorkGroupSize.x * loads + gl_LocalInvocationID.x;
  uvec4 mixed = uvec4(0u);
  [[unroll]] for (uint i = 0u; i < loads; ++i) mixed ^= data[first + i * gl_WorkGroupSize.x];
  if ((mixed.x ^ mixed.y ^ mixed.z ^ mixed.w) == args.unlikely) sink = first;
}
