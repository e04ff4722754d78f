#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "llmcore/base/result.hpp"

namespace llmcore {

/// The type of a metadata value, numbered as in the file.
enum class GgufType : std::uint32_t {
  u8,
  i8,
  u16,
  i16,
  u32,
  i32,
  f32,
  boolean,
  string,
  array,
  u64,
  i64,
  f64
};

/// "u32", "bool", "string" and so on.
std::string_view to_string(GgufType type);

namespace detail {
struct GgufValueReader;

template <typename T, typename... Choices>
concept OneOf = (std::same_as<T, Choices> || ...);
}  // namespace detail

/// The types that a metadata value can be read as.
template <typename T>
concept GgufReadable =
    detail::OneOf<T, bool, std::int32_t, std::uint32_t, std::int64_t, std::uint64_t, float, double,
                  std::string, std::vector<std::int32_t>, std::vector<std::uint32_t>,
                  std::vector<std::int64_t>, std::vector<std::uint64_t>, std::vector<float>,
                  std::vector<std::string>>;

/// A key of a GGUF file and its value. It owns its bytes and never changes.
class GgufValue {
 public:
  const std::string& key() const { return key_; }
  GgufType type() const { return type_; }
  /// The type and the number of an array's items; for any other value, its own type and 1.
  GgufType item_type() const { return item_type_; }
  std::uint64_t size() const { return size_; }

  /// A copy of the value. An integer of any width converts to any integer type that holds it, and any number
  /// to a float. Anything else is `invalid_data`, naming the key. Strings are not checked to be UTF-8.
  template <GgufReadable T>
  Result<T> as() const;

  /// Copies of an array's first `limit` items, whatever their type, under the same key.
  Result<std::vector<GgufValue>> items(std::size_t limit = SIZE_MAX) const;

  /// The value as the file stores it, after its type.
  std::span<const std::byte> encoded() const { return std::as_bytes(std::span(encoded_)); }

 private:
  friend struct detail::GgufValueReader;
  GgufValue() = default;

  std::string key_;
  GgufType type_ = GgufType::u8;
  GgufType item_type_ = GgufType::u8;
  std::uint64_t size_ = 1;
  std::string encoded_;
};

}  // namespace llmcore
