#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

#include "base/text.hpp"
#include "io/system/file.hpp"
#include "llmcore/io/gguf_value.hpp"

namespace llmcore {

/// Reads the items of a GGUF header in order, from memory or, a page or so ahead, from an input. Every length
/// is compared with what remains, and with `limit`, before anything is allocated.
class GgufReader {
 public:
  GgufReader(std::span<const std::byte> bytes, std::uint64_t limit)
      : size_(bytes.size()), limit_(limit), window_(as_text(bytes)) {}
  GgufReader(const InputBytes& input, std::uint64_t limit)
      : input_(&input), size_(input.size()), limit_(limit) {}
  GgufReader(const GgufReader&) = delete;
  GgufReader& operator=(const GgufReader&) = delete;

  std::uint64_t position() const { return position_; }

  /// Fails unless `count` items of at least `item_bytes` each can follow.
  void require(std::uint64_t count, std::uint64_t item_bytes, std::string_view what) const;

  /// The next `count` bytes, valid until the next call.
  std::string_view bytes(std::uint64_t count, std::string_view what);

  template <typename T>
  T number(std::string_view what) {
    T value;
    std::memcpy(&value, bytes(sizeof(T), what).data(), sizeof(T));
    return value;
  }

  /// A key or a tensor's name.
  std::string name(std::string_view what);
  GgufType type();
  GgufValue value(std::string key, GgufType type);

 private:
  void skip(std::uint64_t count, std::string_view what);
  void skip_values(GgufType type, std::uint64_t count, std::uint64_t depth);

  const InputBytes* input_ = nullptr;
  std::uint64_t size_;
  std::uint64_t limit_;
  std::uint64_t position_ = 0;
  std::string buffer_;
  /// The bytes at hand, and the position of the first.
  std::string_view window_;
  std::uint64_t window_start_ = 0;
};

/// The bytes of a value of this type; for a string or an array, the fewest.
std::uint64_t least_bytes(GgufType type);

}  // namespace llmcore
