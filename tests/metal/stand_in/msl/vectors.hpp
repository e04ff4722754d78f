#pragma once

// MSL's scalars, vectors and matrices, with the sizes and alignments of its specification.

#include <cstddef>
#include <type_traits>

using uchar = unsigned char;
using ushort = unsigned short;
using uint = unsigned;
using std::size_t;

template <typename To, typename From>
To as_type(From value) {
  return __builtin_bit_cast(To, value);
}

/// For storage only.
struct half {
  half() = default;
  /// To the nearest, ties to even.
  explicit half(float value) {
    const uint magnitude = as_type<uint>(value) & 0x7FFFFFFFU;
    const uint normal = (magnitude - (112U << 23) + 0xFFFU + (magnitude >> 13 & 1)) >> 13;
    const uint subnormal = as_type<uint>(as_type<float>(magnitude) + 0.5F) & 0x7FFU;
    const uint finite = magnitude < 113U << 23 ? subnormal : normal < 0x7C00U ? normal : 0x7C00U;
    bits = static_cast<ushort>((magnitude > 0x7F800000U ? 0x7E00U : finite) |
                               (as_type<uint>(value) >> 16 & 0x8000U));
  }

  explicit operator float() const {
    const uint magnitude = bits & 0x7FFFU;
    const float scaled = as_type<float>(magnitude << 13) * 0x1p112F;
    const uint top = magnitude >= 0x7C00U ? 0x7F800000U : 0;
    return as_type<float>(as_type<uint>(scaled) | top | (bits & 0x8000U) << 16);
  }

  ushort bits;
};

namespace metal {

template <typename T, int N>
struct Lanes;

template <typename T>
struct alignas(2 * sizeof(T)) Lanes<T, 2> {
  union {
    T lanes[2];
    struct {
      T x, y;
    };
  };
};

template <typename T, int N>
requires(N == 3 || N == 4) struct alignas(4 * sizeof(T)) Lanes<T, N> {
  union {
    T lanes[4];
    struct {
      T x, y, z, w;
    };
  };
};

template <typename T, int N>
struct vec : Lanes<T, N> {
  vec() = default;
  vec(T value) : vec(from([&](int) { return value; })) {}

  template <typename U>
  explicit vec(vec<U, N> other) : vec(from([&](int i) { return static_cast<T>(other[i]); })) {}

  template <typename... Scalars>
  requires(sizeof...(Scalars) == N) vec(Scalars... values) : Lanes<T, N>{{{static_cast<T>(values)...}}} {}

  /// The vector whose lane `i` is `lane(i)`.
  template <typename Lane>
  [[gnu::always_inline]] static vec from(const Lane& lane) {
    if constexpr (N == 2) return {lane(0), lane(1)};
    if constexpr (N == 3) return {lane(0), lane(1), lane(2)};
    if constexpr (N == 4) return {lane(0), lane(1), lane(2), lane(3)};
  }

  T& operator[](uint i) { return this->lanes[i]; }
  const T& operator[](uint i) const { return this->lanes[i]; }

  /// What `v.zw` is rewritten to: `v.swizzle("zw")`.
  template <int length>
  vec<T, length - 1> swizzle(const char (&names)[length]) const {
    return vec<T, length - 1>::from([&](int i) { return (*this)[names[i] == 'w' ? 3 : names[i] - 'x']; });
  }

  friend vec operator~(vec a) {
    return from([&](int i) { return ~a[i]; });
  }
  friend vec operator-(vec a) {
    return from([&](int i) { return -a[i]; });
  }

#define ARITHMETIC(op)                                \
  friend vec operator op(vec a, vec b) {              \
    return from([&](int i) { return a[i] op b[i]; }); \
  }                                                   \
  vec& operator op##=(vec b) { return *this = *this op b; }
#define COMPARISON(op)                                              \
  friend vec<bool, N> operator op(vec a, vec b) {                   \
    return vec<bool, N>::from([&](int i) { return a[i] op b[i]; }); \
  }

  // clang-format off
  ARITHMETIC(+) ARITHMETIC(-) ARITHMETIC(*) ARITHMETIC(/) ARITHMETIC(%)
  ARITHMETIC(&) ARITHMETIC(|) ARITHMETIC(^) ARITHMETIC(<<) ARITHMETIC(>>)
  COMPARISON(==) COMPARISON(!=) COMPARISON(<) COMPARISON(<=) COMPARISON(>) COMPARISON(>=)
  // clang-format on

#undef ARITHMETIC
#undef COMPARISON
};

template <typename T, int Columns, int Rows>
struct matrix {
  matrix() = default;

  template <typename... Vectors>
  requires(sizeof...(Vectors) == Columns) matrix(Vectors... vectors) : columns{vectors...} {}

  vec<T, Rows>& operator[](uint column) { return columns[column]; }
  const vec<T, Rows>& operator[](uint column) const { return columns[column]; }

  vec<T, Rows> columns[Columns];
};

using float4x4 = matrix<float, 4, 4>;

}  // namespace metal

#define VECTORS_OF(T)            \
  using T##2 = metal::vec<T, 2>; \
  using T##3 = metal::vec<T, 3>; \
  using T##4 = metal::vec<T, 4>

VECTORS_OF(bool);
VECTORS_OF(int);
VECTORS_OF(uint);
VECTORS_OF(half);
VECTORS_OF(float);

#undef VECTORS_OF
