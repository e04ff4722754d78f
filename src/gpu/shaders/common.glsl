// What every kernel starts with.
//
// Kernels without an optional feature are translated to MSL too, so they keep to this: 32-bit types only,
// no subgroup operation, no array sized by a constant of the pipeline, and at most 16 KiB of shared memory.
//
// Metal lets its compiler assume that no two buffers overlap. So a value that a kernel overwrites is read through
// the buffer that it is written through: an operation in place reads its output, and leaves its input alone.
//
// Lavapipe silently leaves all loops once a thread has made 65,535 turns of any. So the host has to cut up, or
// refuse through `Encoder::require_loop_turns`, work whose loops grow with the data.
#extension GL_EXT_control_flow_attributes : require

layout(local_size_x_id = 0) in;

#define CONSTANT(name) layout(constant_id = __LINE__) const uint name = 1u;
#include "constants.inc"
#define Word uint
#include "arguments.inc"

// Declares `args`, and the views of the first bindings: all but those of weights, which come last.
#define ARGUMENTS(Type, bindings) layout(push_constant) uniform Arguments { Type args; uint views[bindings]; };

#define BUFFER(index, kind, type, name) \
  layout(std430, binding = index) kind name##_buffer { type name[]; }; \
  const uint name##_view = index - 1;

// A buffer that is only read, but whose loads have to stay where they are written, well ahead of their use.
// Given `readonly`, compilers move them past barriers, and a product of one vector takes a tenth longer.
#define read_early buffer

uint locate(uint view, uint vector, uint element) {
  return (view & (1u << view_offset_bits) - 1u) + vector * (view >> view_offset_bits) + element;
}

// Where an element of a vector lies in a buffer, counted in words, and the element itself.
#define INDEX(name, vector, element) locate(views[name##_view], vector, element)
#define AT(name, vector, element) name[locate(views[name##_view], vector, element)]
#define IS_BOUND(name) (views[name##_view] != no_view)

// The host folds long dispatches into two axes, so the last few workgroups may lie past the work.
uint workgroup_index() { return gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x; }
uint thread_index() { return workgroup_index() * gl_WorkGroupSize.x + gl_LocalInvocationID.x; }

uint divide_up(uint value, uint divisor) { return (value + divisor - 1u) / divisor; }

uvec4 bytes_of(uint word) { return uvec4(word, word >> 8, word >> 16, word >> 24) & 0xFFu; }

// The greatest magnitude, as bits: compared as integers, NaN is above infinity and is not lost.
uint peak_bits(vec4 values) {
  const uvec4 bits = floatBitsToUint(values) & 0x7FFFFFFFu;
  return max(max(bits.x, bits.y), max(bits.z, bits.w));
}

const uint nan_bits = 0x7FC00000u;
const uint infinity_bits = 0x7F800000u;
const float lowest_float = -3.4028234e38;

float minus_infinity() { return uintBitsToFloat(infinity_bits | 0x80000000u); }
bool is_nan(float value) { return (floatBitsToUint(value) & 0x7FFFFFFFu) > infinity_bits; }

// A device need not give NaN for 0 / 0.
float weighted_mean(float sum, float total) { return total == 0.0 ? uintBitsToFloat(nan_bits) : sum / total; }
