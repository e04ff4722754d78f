#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>

#include "llmcore/quant/number.hpp"
#include "llmcore/quant/plane.hpp"

namespace llmcore {

/// A number of at most 8 bits for each item, stored in one plane or split over two.
struct Code {
  /// As wide as the planes together; its sign is extended after joining them. An integer, or one of the
  /// 8-bit floats of `numbers`.
  NumberLayout number{};
  /// Subtracted from an integer code.
  std::int32_t bias = 0;
  Plane low{};
  /// The bits above those of `low`.
  std::optional<Plane> high{};

  constexpr bool operator==(const Code&) const = default;
};

/// One number for the whole block, at any byte offset.
struct Field {
  NumberLayout number = numbers::f16;
  std::uint32_t byte_offset = 0;

  constexpr bool operator==(const Field&) const = default;
};

/// `count` equal runs of consecutive elements, each with a scale code and perhaps a minimum code.
struct SubBlocks {
  std::uint32_t count = 0;
  Code scale{};
  std::optional<Code> min{};

  constexpr bool operator==(const SubBlocks&) const = default;
};

/// A value for each bit pattern of the element's code, or nothing. Holds a copy of the values.
class Codebook {
 public:
  static constexpr std::size_t capacity = 256;

  constexpr Codebook() = default;
  constexpr Codebook(std::initializer_list<float> values)
      : Codebook(std::span(values.begin(), values.size())) {}
  /// More than `capacity` values make a codebook that no layout accepts.
  constexpr explicit Codebook(std::span<const float> values) : size_(values.size()) {
    for (std::size_t i = 0; i < size_ && i < capacity; ++i) values_[i] = values[i];
  }

  constexpr bool empty() const { return size_ == 0; }
  constexpr std::size_t size() const { return size_; }
  constexpr float operator[](std::size_t code) const { return values_[code]; }
  constexpr const float* begin() const { return values_.data(); }
  constexpr const float* end() const { return values_.data() + (size_ < capacity ? size_ : capacity); }

  /// Compares bits, so 0 and -0 differ.
  constexpr bool operator==(const Codebook& other) const {
    if (size_ != other.size_) return false;
    for (std::size_t i = 0; i < size_ && i < capacity; ++i) {
      if (std::bit_cast<std::uint32_t>(values_[i]) != std::bit_cast<std::uint32_t>(other[i])) return false;
    }
    return true;
  }

 private:
  std::size_t size_ = 0;
  std::array<float, capacity> values_{};
};

/// Says, as plain data, how a block of bytes decodes. For element `i`, in sub-block `k`:
///
///     c = multiplier * element(i) - element.bias,  or codebook[the bits of element(i)]
///     d = scale,  s = sub.scale(k) - sub.scale.bias      each 1 if absent
///     m = min,    t = sub.min(k) - sub.min.bias          t is 1 if absent
///     value = c * (d * s) + min_multiplier * (m * t)     no addition if there is no `min`
///
/// Each operation is rounded to F32, in that order. `validate` checks a layout; see validation.hpp.
struct BlockLayout {
  static constexpr std::uint32_t max_elements = 1U << 16;
  static constexpr std::uint32_t max_block_bytes = 1U << 20;
  /// The largest magnitude of a multiplier or a bias.
  static constexpr std::int32_t max_constant = 32767;

  std::uint32_t elements = 0;
  std::uint32_t block_bytes = 0;
  Code element{};
  /// May be absent if there are sub-blocks.
  std::optional<Field> scale{};
  std::optional<Field> min{};
  std::optional<SubBlocks> sub{};
  std::int32_t multiplier = 1;
  std::int32_t min_multiplier = 1;
  Codebook codebook{};

  /// A group is a run of elements that share a scale and a minimum: a sub-block, or else the whole block.
  constexpr std::uint32_t groups() const { return sub ? sub->count : 1; }
  constexpr std::uint32_t group_elements() const { return elements / groups(); }

  constexpr bool operator==(const BlockLayout&) const = default;
};

namespace detail {

/// FNV-1a over the members of a layout.
struct LayoutHasher {
  std::uint64_t state = 0xCBF29CE484222325U;

  template <typename T>
  constexpr void add(const std::optional<T>& part) {
    add(part ? 1 : 0);
    if (part) add(*part);
  }
  template <typename... Parts>
  constexpr void add_all(const Parts&... parts) {
    (add(parts), ...);
  }
  constexpr void add(std::int64_t word) {
    state = (state ^ static_cast<std::uint64_t>(word)) * 0x100000001B3U;
  }
  constexpr void add(const Digit& digit) { add_all(digit.radix, digit.stride_bits); }
  constexpr void add(const Field& field) { add_all(field.number, field.byte_offset); }
  constexpr void add(const Code& code) { add_all(code.number, code.bias, code.low, code.high); }
  constexpr void add(const SubBlocks& sub) { add_all(sub.count, sub.scale, sub.min); }
  constexpr void add(const NumberLayout& number) {
    add_all(static_cast<int>(number.sign), number.exponent_bits, number.mantissa_bits, number.exponent_bias,
            static_cast<int>(number.top));
  }
  constexpr void add(const Plane& plane) {
    add_all(plane.bits, plane.base_bits);
    for (const Digit& digit : plane.digits) add(digit);
  }
};

}  // namespace detail
}  // namespace llmcore

/// The value may change between releases.
template <>
struct std::hash<llmcore::BlockLayout> {
  constexpr std::size_t operator()(const llmcore::BlockLayout& layout) const noexcept {
    llmcore::detail::LayoutHasher hasher;
    hasher.add_all(layout.elements, layout.block_bytes, layout.element, layout.scale, layout.min, layout.sub,
                   layout.multiplier, layout.min_multiplier);
    for (const float value : layout.codebook) hasher.add(std::bit_cast<std::uint32_t>(value));
    return static_cast<std::size_t>(hasher.state ^ hasher.state >> 32);
  }
};
