#include "llmcore/io/gguf_value.hpp"

#include <algorithm>
#include <limits>
#include <type_traits>

#include "base/error.hpp"
#include "io/gguf/gguf_reader.hpp"
#include "llmcore/quant/number.hpp"

namespace llmcore {
namespace {

constexpr std::size_t array_prefix_bytes = 12;

bool is_signed(GgufType type) {
  return type == GgufType::i8 || type == GgufType::i16 || type == GgufType::i32 || type == GgufType::i64;
}

bool is_integer(GgufType type) {
  return is_signed(type) || type == GgufType::u8 || type == GgufType::u16 || type == GgufType::u32 ||
         type == GgufType::u64;
}

[[noreturn]] void fail_on_type(std::string_view expected, GgufType found) {
  fail(ErrorCode::invalid_data, "expected {}, found a value of type {}", expected, to_string(found));
}

/// The next integer, sign-extended to 64 bits.
std::uint64_t read_integer(GgufReader& reader, GgufType type, std::int64_t least, std::uint64_t most) {
  if (!is_integer(type)) fail_on_type("an integer", type);
  const std::string_view bytes = reader.bytes(least_bytes(type), "a value");
  std::uint64_t bits = 0;
  std::memcpy(&bits, bytes.data(), bytes.size());
  const std::int64_t extended = detail::to_integer(numbers::signed_integer(8 * bytes.size()), bits);
  const bool negative = is_signed(type) && extended < 0;
  if (negative ? extended < least : bits > most) {
    fail(ErrorCode::invalid_data, "expected an integer from {} to {}, found {}", least, most,
         negative ? std::to_string(extended) : std::to_string(bits));
  }
  return negative ? extended : bits;
}

double read_real(GgufReader& reader, GgufType type) {
  if (type == GgufType::f32) return reader.number<float>("a value");
  if (type == GgufType::f64) return reader.number<double>("a value");
  if (!is_integer(type)) fail_on_type("a number", type);
  const std::uint64_t bits = read_integer(reader, type, INT64_MIN, UINT64_MAX);
  return is_signed(type) ? static_cast<double>(static_cast<std::int64_t>(bits)) : static_cast<double>(bits);
}

template <typename T>
T read_as(GgufReader& reader, GgufType type) {
  if constexpr (std::is_same_v<T, bool>) {
    if (type != GgufType::boolean) fail_on_type("a bool", type);
    return reader.number<std::uint8_t>("a value") != 0;
  } else if constexpr (std::is_integral_v<T>) {
    using Limits = std::numeric_limits<T>;
    return static_cast<T>(read_integer(reader, type, Limits::min(), Limits::max()));
  } else if constexpr (std::is_floating_point_v<T>) {
    return static_cast<T>(read_real(reader, type));
  } else if constexpr (std::is_same_v<T, std::string>) {
    if (type != GgufType::string) fail_on_type("a string", type);
    return T(reader.bytes(reader.number<std::uint64_t>("a length"), "a string"));
  } else {
    if (type != GgufType::array) fail_on_type("an array", type);
    const GgufType item_type = reader.type();
    T items(reader.number<std::uint64_t>("a length"));
    for (auto& item : items) item = read_as<typename T::value_type>(reader, item_type);
    return items;
  }
}

Error key_error(const std::string& key) { return current_error(formatted("key {}", quoted(key))); }

}  // namespace

std::string_view to_string(GgufType type) {
  constexpr std::string_view names[] = {"u8",   "i8",     "u16",   "i16", "u32", "i32", "f32",
                                        "bool", "string", "array", "u64", "i64", "f64"};
  return type <= GgufType::f64 ? names[static_cast<std::size_t>(type)] : "unknown";
}

template <GgufReadable T>
Result<T> GgufValue::as() const {
  const DefaultFloatEnvironment environment;
  try {
    GgufReader reader(encoded(), UINT64_MAX);
    return read_as<T>(reader, type_);
  } catch (...) {
    return key_error(key_);
  }
}

Result<std::vector<GgufValue>> GgufValue::items(std::size_t limit) const {
  try {
    if (type_ != GgufType::array) fail_on_type("an array", type_);
    GgufReader reader(encoded().subspan(array_prefix_bytes), UINT64_MAX);
    std::vector<GgufValue> items;
    while (items.size() < std::min<std::uint64_t>(limit, size_))
      items.push_back(reader.value(key_, item_type_));
    return items;
  } catch (...) {
    return key_error(key_);
  }
}

template Result<bool> GgufValue::as() const;
template Result<std::int32_t> GgufValue::as() const;
template Result<std::uint32_t> GgufValue::as() const;
template Result<std::int64_t> GgufValue::as() const;
template Result<std::uint64_t> GgufValue::as() const;
template Result<float> GgufValue::as() const;
template Result<double> GgufValue::as() const;
template Result<std::string> GgufValue::as() const;
template Result<std::vector<std::int32_t>> GgufValue::as() const;
template Result<std::vector<std::uint32_t>> GgufValue::as() const;
template Result<std::vector<std::int64_t>> GgufValue::as() const;
template Result<std::vector<std::uint64_t>> GgufValue::as() const;
template Result<std::vector<float>> GgufValue::as() const;
template Result<std::vector<std::string>> GgufValue::as() const;

}  // namespace llmcore
