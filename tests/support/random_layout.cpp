#include "support/random_layout.hpp"

#include <array>
#include <utility>
#include <vector>

#include "base/arithmetic.hpp"
#include "support/random_matrix.hpp"

namespace llmcore::test {
namespace {

/// Hands out the bits of a block from the first on, sometimes leaving gaps.
class LayoutMaker {
 public:
  explicit LayoutMaker(std::uint64_t seed) : random_(seed), tidy_(random_.one_in(2)) {}

  BlockLayout make() {
    BlockLayout layout;
    const std::uint32_t groups = random_.one_in(2) ? 1 : random_.pick({2, 3, 4, 5, 8, 16});
    const std::uint32_t length =
        tidy_ ? random_.pick({8, 16, 16, 32, 32, 64, 128}) : random_.between(1, groups == 1 ? 150 : 40);
    layout.elements = groups * length;
    const bool elements_first = random_.one_in(2);
    if (elements_first) layout.element = integer_code(layout.elements);
    add_scales(layout, groups);
    if (!elements_first) layout.element = integer_code(layout.elements);
    if (random_.one_in(4)) {
      add_codebook(layout);
    } else if (random_.one_in(4)) {
      layout.multiplier = random_.pick({2, 2, -1, 3, -7, 200});
    }
    layout.block_bytes = divide_up(used_bits_, 8) + (random_.one_in(4) ? random_.below(4) : 0);
    return layout;
  }

 private:
  void add_scales(BlockLayout& layout, std::uint32_t groups) {
    const bool has_sub = groups > 1 || random_.one_in(16);
    if (!has_sub || !random_.one_in(5)) layout.scale = field();
    if (random_.one_in(3)) {
      layout.min = field();
      layout.min_multiplier = random_.pick({1, 1, -1, -1, 3});
    }
    if (!has_sub) return;
    layout.sub = SubBlocks{groups, sub_code(groups)};
    if (layout.min && !random_.one_in(4)) layout.sub->min = sub_code(groups);
  }

  void add_codebook(BlockLayout& layout) {
    const bool whole = random_.one_in(2);
    std::vector<float> values(std::size_t{1} << layout.element.number.bits());
    for (float& value : values)
      value = whole ? static_cast<float>(random_.between(-128, 127)) : random_.gaussian();
    layout.codebook = Codebook(values);
    layout.element.bias = 0;
  }

  NumberLayout byte_float() {
    return random_.pick({numbers::e4m3, numbers::e8m0, numbers::e8m0_half, numbers::ue4m3_half});
  }

  Field field() {
    NumberLayout number = numbers::f16;
    if (random_.one_in(2)) number = random_.pick({numbers::f32, numbers::bf16, byte_float()});
    if (random_.one_in(32)) number = random_.pick({numbers::unsigned_integer(8), numbers::signed_integer(5)});
    const auto offset = static_cast<std::uint32_t>(divide_up(used_bits_, 8));
    used_bits_ = 8 * (offset + number.bytes());
    return {number, offset};
  }

  Code sub_code(std::uint32_t items) {
    return random_.one_in(4) ? code(byte_float(), 8, items) : integer_code(items);
  }

  Code integer_code(std::uint32_t items) {
    const std::uint32_t bits = random_.between(1, 8);
    const bool is_signed = bits > 1 && random_.one_in(4);
    Code made =
        code(is_signed ? numbers::signed_integer(bits) : numbers::unsigned_integer(bits), bits, items);
    made.bias = random_.pick({0, 0, is_signed ? 0 : 1 << (bits - 1), random_.between(-5, 1 << bits)});
    return made;
  }

  Code code(const NumberLayout& number, std::uint32_t bits, std::uint32_t items) {
    const std::uint32_t high_bits = bits > 1 && random_.one_in(3) ? random_.between(1, bits - 1) : 0;
    Code made{number, 0, plane(bits - high_bits, items)};
    if (high_bits > 0) made.high = plane(high_bits, items);
    return made;
  }

  std::uint32_t divisor_of(std::uint32_t number) {
    std::uint32_t divisor = 1 + random_.below(number);
    while (number % divisor != 0) --divisor;
    return divisor;
  }

  /// Factors the item count into digits, and nests them in the bits in a random order.
  Plane plane(std::uint32_t bits, std::uint32_t items) {
    used_bits_ = tidy_ ? round_up(used_bits_, 8) : used_bits_ + random_.below(8);
    Plane made{bits, used_bits_};
    const std::uint32_t places = random_.between(1, 4);
    std::array<std::uint32_t, 4> nesting{0, 1, 2, 3};
    for (std::uint32_t i = 0; i < places; ++i) {
      made.digits[i].radix = i + 1 == places ? items : divisor_of(items);
      items /= made.digits[i].radix;
      std::swap(nesting[i], nesting[random_.below(i + 1)]);
    }
    std::uint32_t span = bits + (random_.one_in(8) ? random_.below(4) : 0);
    for (std::uint32_t i = 0; i < places; ++i) {
      Digit& digit = made.digits[nesting[i]];
      if (digit.radix == 1) continue;
      const bool backward = random_.one_in(8);
      digit.stride_bits = static_cast<std::int32_t>(span) * (backward ? -1 : 1);
      if (backward) made.base_bits += (digit.radix - 1) * span;
      span *= digit.radix;
    }
    used_bits_ += span;
    return made;
  }

  Random random_;
  /// Whether lengths are powers of two and planes start on a byte, as in most real formats.
  bool tidy_;
  std::uint32_t used_bits_ = 0;
};

}  // namespace

BlockLayout random_layout(std::uint64_t seed) { return LayoutMaker(seed).make(); }

}  // namespace llmcore::test
