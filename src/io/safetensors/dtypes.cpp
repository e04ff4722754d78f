#include "io/safetensors/dtypes.hpp"

#include <numeric>

#include "base/error.hpp"
#include "io/json.hpp"

namespace llmcore {
namespace {

constexpr NumberLayout small_float(std::uint8_t exponent_bits, std::uint8_t mantissa_bits) {
  return {Sign::sign_bit, exponent_bits, mantissa_bits, {}, TopExponent::finite};
}

constexpr std::pair<std::string_view, NumberLayout> dtypes[] = {
    {"F32", numbers::f32},
    {"F16", numbers::f16},
    {"BF16", numbers::bf16},
    {"F64", numbers::f64},
    {"F8_E4M3", numbers::e4m3},
    {"F8_E5M2", numbers::e5m2},
    {"F8_E4M3FNUZ", numbers::e4m3_fnuz},
    {"F8_E5M2FNUZ", numbers::e5m2_fnuz},
    {"F8_E8M0", numbers::e8m0},
    {"F6_E2M3", small_float(2, 3)},
    {"F6_E3M2", small_float(3, 2)},
    {"F4", small_float(2, 1)},
    {"BOOL", numbers::unsigned_integer(8)},
    {"U8", numbers::unsigned_integer(8)},
    {"U16", numbers::unsigned_integer(16)},
    {"U32", numbers::unsigned_integer(32)},
    {"U64", numbers::unsigned_integer(64)},
    {"I8", numbers::signed_integer(8)},
    {"I16", numbers::signed_integer(16)},
    {"I32", numbers::signed_integer(32)},
    {"I64", numbers::signed_integer(64)},
};

/// Floats narrower than a byte, packed from the low bit up, as blocks of the fewest that fill whole bytes.
/// Every layout has a scale, and these have none to spare. So each element's is 1 plus its sign bit, and the
/// codebook holds half of each negative value, which is exact.
Format packed_floats(const NumberLayout& number, std::string_view name) {
  const std::uint32_t bits = number.bits();
  const std::uint32_t count = std::lcm(bits, 8U) / bits;
  const auto plane = [&](std::uint32_t width, std::uint32_t first) {
    return Plane{width, first, {{{count, static_cast<std::int32_t>(bits)}}}};
  };
  std::vector<float> values(std::size_t{1} << bits);
  for (std::size_t code = 0; code < values.size(); ++code)
    values[code] = to_float(number, code) / (code < values.size() / 2 ? 1 : 2);
  return {{.elements = count,
           .block_bytes = count * bits / 8,
           .element = {numbers::unsigned_integer(bits), 0, plane(bits, 0)},
           .sub = SubBlocks{count, Code{numbers::unsigned_integer(1), -1, plane(1, bits - 1)}},
           .codebook = Codebook(values)},
          std::string(name)};
}

}  // namespace

void apply_dtype(SafetensorsTensor& tensor) {
  std::uint64_t values = 1;
  for (const std::uint64_t extent : tensor.shape) values = checked_product(values, extent, "the shape");
  for (const auto& [name, number] : dtypes) {
    if (name != tensor.dtype) continue;
    const std::uint64_t bits = checked_product(values, number.bits(), "the shape");
    if (bits % 8 != 0 || bits / 8 != tensor.size) {
      fail(ErrorCode::invalid_data, "shape {} of {} takes {} bytes, but its data offsets span {}",
           json_text(tensor.shape), name, bits / 8, tensor.size);
    }
    if (tensor.columns() * number.bits() % 8 != 0) {
      tensor.problem =
          formatted("has rows of {} {} values, which are not whole bytes", tensor.columns(), name);
    } else {
      tensor.format = number.bits() < 8 ? packed_floats(number, name) : Format(number);
    }
    return;
  }
  tensor.problem = formatted("has the unknown type {}", quoted(tensor.dtype));
}

}  // namespace llmcore
