// Reads stored blocks of any layout, which arrives as constants: the GPU's twin of walker.hpp.

// A NumberLayout. `bits` is 0 for a part that the block layout lacks.
struct Number {
  uint bits;
  bool is_signed;
  uint exponent_bits;
  int exponent_bias;
  uint top;
};

const uint top_ieee = 0u, top_last_is_nan = 2u, top_last_is_zero = 3u;

Number unpack_number(uint word) {
  return Number(word & 0xFFu, (word >> 8 & 1u) != 0u, word >> 12 & 0xFu, int(word >> 16 & 0xFFu), word >> 24);
}

struct Plane {
  uint bits;
  uint base;
  uvec4 radices;
  uvec4 strides;  // Negative ones wrap around, as do the addresses.
};

struct Code {
  Number number;
  int bias;
  Plane low;
  Plane high;
};

#define FOUR(name, id)           \
  CONSTANT(id) name##0 = 1u;     \
  CONSTANT(id + 1) name##1 = 1u; \
  CONSTANT(id + 2) name##2 = 1u; \
  CONSTANT(id + 3) name##3 = 1u; \
  uvec4 name() { return uvec4(name##0, name##1, name##2, name##3); }

#define PLANE(name, id)              \
  CONSTANT(id) name##_bits = 0u;     \
  CONSTANT(id + 1) name##_base = 0u; \
  FOUR(name##_radices, id + 2)       \
  FOUR(name##_strides, id + 6)       \
  Plane name() { return Plane(name##_bits, name##_base, name##_radices(), name##_strides()); }

#define CODE(name, id)               \
  CONSTANT(id) name##_number = 0u;   \
  CONSTANT(id + 1) name##_bias = 0u; \
  PLANE(name##_low, id + 2)          \
  PLANE(name##_high, id + 12)        \
  Code name() { return Code(unpack_number(name##_number), int(name##_bias), name##_low(), name##_high()); }

CONSTANT(1) block_elements = 1u;
CONSTANT(2) block_bytes = 1u;
CONSTANT(3) group_elements = 1u;
CONSTANT(4) multiplier = 1u;
CONSTANT(5) min_multiplier = 1u;
CONSTANT(6) has_codebook = 0u;
CONSTANT(7) scale_number = 0u;
CONSTANT(8) scale_offset = 0u;
CONSTANT(9) minimum_number = 0u;
CONSTANT(10) minimum_offset = 0u;
CODE(element, 11)
CODE(sub_scale, 33)
CODE(sub_minimum, 55)

layout(std430, binding = WEIGHTS_BINDING) readonly buffer Blocks { uint blocks[]; };
layout(std430, binding = WEIGHTS_BINDING + 1) readonly buffer Codebook { float codebook[]; };

// Up to 32 bits from bit `address` of the block that starts at byte `block`.
uint read_bits(uint block, uint address, uint bits) {
  const uint bit = block % 4u * 8u + address;
  const uint word = block / 4u + bit / 32u;
  const uint shift = bit % 32u;
  uint value = blocks[word] >> shift;
  if (shift + bits > 32u) value |= blocks[word + 1u] << (32u - shift);
  return bits == 32u ? value : value & ((1u << bits) - 1u);
}

uint read_plane(uint block, Plane plane, uint index) {
  uint address = plane.base;
  [[unroll]] for (uint place = 0u; place < 4u; ++place) {
    address += index % plane.radices[place] * plane.strides[place];
    index /= plane.radices[place];
  }
  return read_bits(block, address, plane.bits);
}

uint read_code(uint block, Code code, uint index) {
  const uint low = read_plane(block, code.low, index);
  return code.high.bits == 0u ? low : low | read_plane(block, code.high, index) << code.low.bits;
}

int to_integer(Number number, uint bits) {
  const uint spare = 32u - number.bits;
  return number.is_signed ? int(bits << spare) >> spare : int(bits << spare >> spare);
}

// Built from integers, so that no flushing of subnormals touches it.
float to_float(Number number, uint bits) {
  if (number.exponent_bits == 0u) return float(to_integer(number, bits));
  if (number.bits == 32u) return uintBitsToFloat(bits);
  const uint width = number.bits - uint(number.is_signed);
  const uint mantissa_bits = width - number.exponent_bits;
  const uint last = (1u << width) - 1u;
  const uint one = 1u << mantissa_bits;
  const uint sign = number.is_signed ? bits >> width << 31 : 0u;
  const uint magnitude = bits & last;
  const uint mantissa = bits & (one - 1u);
  if (number.top == top_last_is_zero && bits == last) return 0.0;
  if (number.top == top_last_is_nan && magnitude == last) return uintBitsToFloat(nan_bits);
  if (number.top == top_ieee && magnitude > last - one) {
    return uintBitsToFloat(sign | (mantissa == 0u ? infinity_bits : nan_bits));
  }
  const int exponent = int(magnitude >> mantissa_bits);
  const bool subnormal = exponent == 0 && mantissa_bits > 0u;
  const uint significand = subnormal ? mantissa : one | mantissa;
  if (significand == 0u) return uintBitsToFloat(sign);
  const int power = (subnormal ? 1 : exponent) - number.exponent_bias - int(mantissa_bits);
  const int lead = findMSB(significand);
  if (lead + power < -126) return uintBitsToFloat(sign | significand << (power + 149));
  return uintBitsToFloat(sign | (uint(lead + power + 126) << 23) + (significand << (23 - lead)));
}

float read_field(uint block, uint packed_number, uint byte_offset) {
  const Number number = unpack_number(packed_number);
  return to_float(number, read_bits(block, byte_offset * 8u, divide_up(number.bits, 8u) * 8u));
}

float read_sub_block(uint block, Code code, uint group) {
  const uint bits = read_code(block, code, group);
  if (code.number.exponent_bits != 0u) return to_float(code.number, bits);
  return float(to_integer(code.number, bits) - code.bias);
}

float weight_at(uint row, uint column, uint columns) {
  const uint block = (row * (columns / block_elements) + column / block_elements) * block_bytes;
  const uint index = column % block_elements;
  const uint group = index / group_elements;

  const uint bits = read_code(block, element(), index);
  precise float weight = has_codebook != 0u
                             ? codebook[bits]
                             : float(int(multiplier) * to_integer(element().number, bits) - element().bias);
  precise float scale = scale_number != 0u ? read_field(block, scale_number, scale_offset) : 1.0;
  if (sub_scale_number != 0u) scale *= read_sub_block(block, sub_scale(), group);
  weight *= scale;
  if (minimum_number == 0u) return weight;

  precise float minimum = read_field(block, minimum_number, minimum_offset);
  if (sub_minimum_number != 0u) minimum *= read_sub_block(block, sub_minimum(), group);
  weight += float(int(min_multiplier)) * minimum;
  return weight;
}
