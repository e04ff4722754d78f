// Writes the walker's arithmetic for one layout, with every constant folded in.

#include "llmcore/quant/shader_source.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <vector>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "llmcore/quant/validation.hpp"
#include "quant/shader_names.hpp"

namespace llmcore {
namespace {

/// All that differs between the languages. The patterns are fmt's.
struct Dialect {
  std::string_view preamble{};
  std::string_view block_comment{};
  /// Takes the name, the words of a block and its elements.
  std::string_view signature{};
  std::string_view helper_qualifier{};
  /// Takes the name and the length.
  std::string_view table{};
  /// How many bits an item of `block` has, and item `{}` as a uint.
  std::uint32_t word_bits = 0;
  std::string_view word{};
  std::string_view bits_to_float{};
  std::string_view float_to_bits{};
  /// What keeps a product and a sum from being fused: a function's first line, or a variable's type.
  std::string_view rounding_pragma{};
  std::string_view rounded_float{};
};

constexpr Dialect msl{
    .preamble = "#include <metal_stdlib>\n\n",
    .block_comment = "`values` is a float pointer in any address space. For exact bits, turn fast math off.",
    .signature = "template <typename Floats>\nvoid {0}(device const uchar* block, Floats values)",
    .helper_qualifier = "inline ",
    .table = "constant float {}[{}]",
    .word_bits = 8,
    .word = "uint(block[{}])",
    .bits_to_float = "as_type<float>",
    .float_to_bits = "as_type<uint>",
    .rounding_pragma = "#pragma METAL fp contract(off)",
    .rounded_float = "float",
};

constexpr Dialect glsl{
    .block_comment = "Byte n of the block is byte n % 4 of block[n / 4], counted from the low end.",
    .signature = "void {0}(uint block[{1}], out float values[{2}])",
    .table = "const float {}[{}]",
    .word_bits = 32,
    .word = "block[{}]",
    .bits_to_float = "uintBitsToFloat",
    .float_to_bits = "floatBitsToUint",
    .rounded_float = "precise float",
};

template <typename... Args>
std::string filled(std::string_view pattern, const Args&... arguments) {
  return format_arguments(pattern, fmt::make_format_args(arguments...));
}

std::string float_literal(float value) {
  const std::string digits = formatted("{}", value);
  return digits + (digits.find_first_of(".e") == std::string::npos ? ".0f" : "f");
}

std::uint32_t mask_of(std::uint32_t bits) { return (1U << bits) - 1; }

/// The bit address of item `index`. Unsigned arithmetic wraps, so terms may come in any order.
std::string address_of(const Plane& plane, std::uint32_t items, std::string_view index) {
  std::string sum = plane.base_bits > 0 ? formatted("{}u", plane.base_bits) : "";
  std::uint32_t place = 1;
  for (const Digit& digit : plane.digits) {
    std::string term(index);
    if (place > 1) term += formatted(" / {}u", place);
    place *= digit.radix;
    if (digit.radix == 1 || digit.stride_bits == 0) continue;
    if (place < items) term += formatted(" % {}u", digit.radix);
    if (std::abs(digit.stride_bits) > 1) term += formatted(" * {}u", std::abs(digit.stride_bits));
    // A backward digit has a base to count down from, so it is never first.
    sum += (sum.empty() ? "" : digit.stride_bits < 0 ? " - " : " + ") + term;
  }
  return sum.empty() ? "0u" : sum;
}

bool crosses_words(const Plane& plane, std::uint32_t items, std::uint32_t word_bits) {
  for (std::uint32_t i = 0; i < items; ++i) {
    if (plane.address(i) % word_bits + plane.bits > word_bits) return true;
  }
  return false;
}

/// `multiplier * integer - bias` as a float, for the integer that `bits` holds.
std::string integer_value(const NumberLayout& number, std::string_view bits, std::int32_t multiplier = 1,
                          std::int32_t bias = 0) {
  std::string value = formatted("int({})", bits);
  if (number.is_signed()) value = formatted("(int({0} << {1}) >> {1})", bits, 32 - number.bits());
  if (multiplier != 1) value = formatted("{} * {}", multiplier, value);
  if (bias != 0) value += formatted(" {} {}", bias > 0 ? '-' : '+', std::abs(bias));
  return formatted("float({})", value);
}

/// The body of a function from the `bits` of a float of at most 16 to its value, as `detail::small_float`.
/// It works on integers, because a GPU's own conversions may flush subnormals.
std::string small_float_body(const NumberLayout& number, const Dialect& dialect) {
  const std::uint32_t width = number.exponent_bits + number.mantissa_bits;
  const int bias = number.exponent_bias.value_or(mask_of(number.exponent_bits - 1));
  const std::string_view sign = number.is_signed() ? "sign | " : "";
  const std::string fraction =
      number.mantissa_bits ? formatted(" | (mantissa << {})", 23 - number.mantissa_bits) : "";
  std::string body;
  const auto answer_if = [&](std::string_view condition, std::string_view bits) {
    body += formatted("  if ({}) return {}({});\n", condition, dialect.bits_to_float, bits);
  };

  if (number.is_signed()) body += formatted("  uint sign = (bits >> {}) << 31;\n", width);
  if (number.mantissa_bits > 0) {
    body += formatted("  uint exponent = (bits >> {}) & 0x{:X}u;\n  uint mantissa = bits & 0x{:X}u;\n",
                      number.mantissa_bits, mask_of(number.exponent_bits), mask_of(number.mantissa_bits));
  } else {
    body += "  uint exponent = bits;\n";
  }
  if (number.top == TopExponent::ieee) {
    answer_if(formatted("exponent == 0x{:X}u", mask_of(number.exponent_bits)),
              formatted("{}0x7F800000u{}", sign, fraction));
  } else if (number.top == TopExponent::last_is_nan) {
    answer_if(formatted("(bits & 0x{0:X}u) == 0x{0:X}u", mask_of(width)), "0x7FC00000u");
  } else if (number.top == TopExponent::minus_zero_is_nan) {
    answer_if(formatted("bits == 0x{:X}u", 1U << width), "0x7FC00000u");
  } else if (number.top == TopExponent::last_is_zero) {
    answer_if(formatted("bits == 0x{:X}u", mask_of(width)), "0u");
  }
  if (number.mantissa_bits > 0) {
    const std::string unit = float_literal(std::ldexp(1.0F, 1 - bias - number.mantissa_bits));
    answer_if("exponent == 0u", formatted("{}{}(float(mantissa) * {})", sign, dialect.float_to_bits, unit));
  } else {
    answer_if(formatted("exponent < {}u", bias - 126), formatted("0x{:X}u << exponent", 1U << (149 - bias)));
  }
  const std::string exponent =
      bias == 127 ? "exponent" : formatted("(exponent {} {}u)", bias < 127 ? '+' : '-', std::abs(127 - bias));
  return body + formatted("  return {}({}({} << 23){});\n", dialect.bits_to_float, sign, exponent, fraction);
}

class Emitter {
 public:
  Emitter(const BlockLayout& layout, const Dialect& dialect, std::string_view name)
      : layout_(layout), dialect_(dialect), name_(name) {}

  std::string source() && {
    if (!dialect_.rounding_pragma.empty() && layout_.min) body_ = formatted("{}\n", dialect_.rounding_pragma);
    if (layout_.scale) write_field("d", *layout_.scale);
    if (layout_.min) write_field("m", *layout_.min);
    layout_.sub ? write_sub_blocks(*layout_.sub) : write_whole_block();
    const std::string signature =
        filled(dialect_.signature, name_, divide_up(layout_.block_bytes, 4), layout_.elements);
    return formatted(
        "{}{}// Decodes a block of {} bytes to {} values. Generated by llmcore.\n// {}\n{} {{\n{}}}\n",
        dialect_.preamble, helpers_, layout_.block_bytes, layout_.elements, dialect_.block_comment, signature,
        body_);
  }

 private:
  template <typename... Args>
  void line(fmt::format_string<Args...> format, Args&&... arguments) {
    body_.append(2 * depth_, ' ').append(formatted(format, std::forward<Args>(arguments)...)).push_back('\n');
  }

  void open_loop(std::string_view counter, std::string_view first, std::string_view end) {
    line("for (uint {0} = {1}; {0} < {2}; ++{0}) {{", counter, first, end);
    ++depth_;
  }

  void close_loop() {
    --depth_;
    line("}}");
  }

  /// Both languages reserve names with two underscores in a row.
  std::string helper_name(std::string_view role) const {
    return formatted("{}{}{}", name_, name_.ends_with('_') ? "" : "_", role);
  }

  /// The value of `bits` as a `number`. Defines a helper for it where one expression will not do.
  std::string number_value(const NumberLayout& number, std::string_view bits, std::int32_t bias = 0) {
    if (number.is_integer()) return integer_value(number, bits, 1, bias);
    if (number == numbers::f32) return formatted("{}({})", dialect_.bits_to_float, bits);
    if (number == numbers::bf16) return formatted("{}({} << 16)", dialect_.bits_to_float, bits);
    const char* variant = number.top == TopExponent::minus_zero_is_nan ? "_fnuz"
                          : number.exponent_bias                       ? "_half"
                                                                       : "";
    const std::string helper =
        helper_name(formatted("e{}m{}{}", number.exponent_bits, number.mantissa_bits, variant));
    if (std::find(converted_.begin(), converted_.end(), number) == converted_.end()) {
      converted_.push_back(number);
      helpers_ += formatted("{}float {}(uint bits) {{\n{}}}\n\n", dialect_.helper_qualifier, helper,
                            small_float_body(number, dialect_));
    }
    return formatted("{}({})", helper, bits);
  }

  std::string write_codebook() {
    std::string name = helper_name("codebook");
    helpers_ += filled(dialect_.table, name, layout_.codebook.size()) + " = {";
    for (std::size_t i = 0; i < layout_.codebook.size(); ++i) {
      helpers_ += formatted("{}{},", i % 8 == 0 ? "\n  " : " ", float_literal(layout_.codebook[i]));
    }
    helpers_ += "\n};\n\n";
    return name;
  }

  /// The `count` bits from a fixed `address`, put together from each word that holds some.
  std::string fixed_bits(std::uint32_t address, std::uint32_t count) const {
    std::vector<std::string> pieces;
    for (std::uint32_t done = 0; done < count;) {
      const std::uint32_t shift = (address + done) % dialect_.word_bits;
      const std::uint32_t length = std::min(count - done, dialect_.word_bits - shift);
      std::string piece = filled(dialect_.word, (address + done) / dialect_.word_bits);
      if (shift > 0) piece = formatted("({} >> {})", piece, shift);
      if (shift + length < dialect_.word_bits) piece = formatted("({} & 0x{:X}u)", piece, mask_of(length));
      pieces.push_back(done > 0 ? formatted("({} << {})", piece, done) : piece);
      done += length;
    }
    return joined(pieces, " | ");
  }

  void write_field(std::string_view name, const Field& field) {
    const NumberLayout& number = field.number;
    const std::string bits = formatted("{}_bits", name);
    line("uint {} = {};", bits,
         fixed_bits(8 * field.byte_offset, number.is_integer() ? number.bits() : 8 * number.bytes()));
    line("float {} = {};", name, number_value(number, bits));
  }

  /// Defines the uint `name` as item `index` of `plane`.
  void write_plane(std::string_view name, const Plane& plane, std::uint32_t items, std::string_view index) {
    const std::uint32_t width = dialect_.word_bits;
    const std::string word = formatted("{}_at / {}u", name, width);
    const std::string shift = formatted("{}_at % {}u", name, width);
    const std::string first_bits = formatted("{} >> ({})", filled(dialect_.word, word), shift);
    line("uint {}_at = {};", name, address_of(plane, items, index));
    if (!crosses_words(plane, items, width)) {
      return line("uint {} = ({}) & 0x{:X}u;", name, first_bits, mask_of(plane.bits));
    }
    line("uint {} = {};", name, first_bits);
    line("if ({} > {}u) {} |= {} << ({}u - {});", shift, width - plane.bits, name,
         filled(dialect_.word, word + " + 1u"), width, shift);
    line("{} &= 0x{:X}u;", name, mask_of(plane.bits));
  }

  void write_code(std::string_view name, const Code& code, std::uint32_t items, std::string_view index) {
    if (!code.high) return write_plane(name, code.low, items, index);
    write_plane(formatted("{}_low", name), code.low, items, index);
    write_plane(formatted("{}_high", name), *code.high, items, index);
    line("uint {0} = {0}_low | ({0}_high << {1});", name, code.low.bits);
  }

  void write_offset(std::string_view minimum) {
    const std::string factor = float_literal(static_cast<float>(layout_.min_multiplier));
    line("{} offset = {};", dialect_.rounded_float,
         layout_.min_multiplier == 1 ? std::string(minimum) : formatted("{} * ({})", factor, minimum));
  }

  void write_whole_block() {
    if (layout_.min) write_offset("m");
    write_elements("0u", formatted("{}u", layout_.elements), "d");
  }

  void write_sub_blocks(const SubBlocks& sub) {
    open_loop("k", "0u", formatted("{}u", sub.count));
    write_code("s", sub.scale, sub.count, "k");
    line("{} scale = {}{};", dialect_.rounded_float, layout_.scale ? "d * " : "",
         number_value(sub.scale.number, "s", sub.scale.bias));
    if (sub.min) write_code("t", *sub.min, sub.count, "k");
    if (layout_.min) write_offset(sub.min ? "m * " + number_value(sub.min->number, "t", sub.min->bias) : "m");
    const std::uint32_t length = layout_.group_elements();
    write_elements(formatted("k * {}u", length), formatted("(k + 1u) * {}u", length), "scale");
    close_loop();
  }

  void write_elements(std::string_view first, std::string_view end, std::string_view scale) {
    const Code& element = layout_.element;
    open_loop("i", first, end);
    write_code("code", element, layout_.elements, "i");
    const std::string unscaled = !element.number.is_integer() ? number_value(element.number, "code")
                                 : layout_.codebook.empty()
                                     ? integer_value(element.number, "code", layout_.multiplier, element.bias)
                                     : write_codebook() + "[code]";
    line("{} value = {} * {};", dialect_.rounded_float, unscaled, scale);
    // Without fast math Metal fuses only within a statement, so this holds even where the pragma is unknown.
    if (layout_.min) line("value += offset;");
    line("values[i] = value;");
    close_loop();
  }

  const BlockLayout& layout_;
  const Dialect& dialect_;
  std::string_view name_;
  std::string helpers_;
  std::vector<NumberLayout> converted_;
  std::string body_;
  std::size_t depth_ = 1;
};

}  // namespace

Result<std::string> emit_decoder(const Format& format, ShaderLanguage language,
                                 std::string_view function_name) {
  return guarded("emit_decoder", [&] {
    if (!format.layout()) fail(ErrorCode::unsupported, "no block layout describes {}", quoted(format.name()));
    take(validate(*format.layout()));
    const std::string name =
        function_name.empty() ? shader_name_from("decode", format.name()) : std::string(function_name);
    check_shader_name(name);
    return Emitter(*format.layout(), language == ShaderLanguage::msl ? msl : glsl, name).source();
  });
}

}  // namespace llmcore
