#include "io/gguf/gguf_reader.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "llmcore/io/gguf.hpp"

namespace llmcore {
namespace {

constexpr std::uint64_t least_read_ahead = 4096;
constexpr std::uint64_t most_read_ahead = 256 * 1024;

}  // namespace

struct detail::GgufValueReader {
  static GgufValue make(std::string key, GgufType type, std::string encoded) {
    GgufValue value;
    value.key_ = std::move(key);
    value.type_ = value.item_type_ = type;
    value.encoded_ = std::move(encoded);
    if (type == GgufType::array) {
      std::memcpy(&value.item_type_, value.encoded_.data(), sizeof(value.item_type_));
      std::memcpy(&value.size_, value.encoded_.data() + sizeof(value.item_type_), sizeof(value.size_));
    }
    return value;
  }
};

std::uint64_t least_bytes(GgufType type) {
  constexpr std::uint8_t sizes[] = {1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8};
  return sizes[static_cast<std::size_t>(type)];
}

void GgufReader::require(std::uint64_t count, std::uint64_t item_bytes, std::string_view what) const {
  if (count > (size_ - position_) / item_bytes) {
    fail(ErrorCode::invalid_data,
         "truncated or corrupt: {} at byte {} needs {}{} bytes, but the file ends at {}", what, position_,
         count, item_bytes == 1 ? "" : formatted(" x {}", item_bytes), size_);
  }
  if (position_ + count * item_bytes > limit_) {
    fail(ErrorCode::limit_exceeded, "{} at byte {} takes the header past the limit of {} MiB", what,
         position_, GgufFile::max_header_bytes >> 20);
  }
}

std::string_view GgufReader::bytes(std::uint64_t count, std::string_view what) {
  require(count, 1, what);
  if (position_ < window_start_ || position_ + count > window_start_ + window_.size()) {
    // Reading ahead in proportion to the header so far keeps both the calls and the surplus few.
    const std::uint64_t ahead = std::clamp(position_ / 4, least_read_ahead, most_read_ahead);
    buffer_.resize(std::min(std::max(count, ahead), size_ - position_));
    input_->read(position_, std::as_writable_bytes(std::span(buffer_)));
    window_ = buffer_;
    window_start_ = position_;
  }
  return window_.substr(std::exchange(position_, position_ + count) - window_start_, count);
}

std::string GgufReader::name(std::string_view what) {
  const auto length = number<std::uint64_t>(what);
  require(length, 1, what);
  if (length > GgufFile::max_name_bytes) {
    fail(ErrorCode::limit_exceeded, "{} at byte {} has {} bytes, past the limit of {}", what, position_,
         length, GgufFile::max_name_bytes);
  }
  return std::string(bytes(length, what));
}

GgufType GgufReader::type() {
  const auto type = number<std::uint32_t>("a value's type");
  if (type > static_cast<std::uint32_t>(GgufType::f64)) {
    fail(ErrorCode::invalid_data, "expected a value type from 0 to 12, found {}", type);
  }
  return static_cast<GgufType>(type);
}

GgufValue GgufReader::value(std::string key, GgufType type) {
  const std::uint64_t start = position_;
  skip_values(type, 1, 0);
  const std::uint64_t end = std::exchange(position_, start);
  std::string encoded;
  encoded.reserve(end - start);
  while (position_ < end) encoded.append(bytes(std::min(end - position_, most_read_ahead), "a value"));
  return detail::GgufValueReader::make(std::move(key), type, std::move(encoded));
}

void GgufReader::skip(std::uint64_t count, std::string_view what) {
  require(count, 1, what);
  position_ += count;
}

void GgufReader::skip_values(GgufType type, std::uint64_t count, std::uint64_t depth) {
  const std::string_view what = depth == 0 ? "a value" : "an array";
  require(count, least_bytes(type), what);
  if (type != GgufType::string && type != GgufType::array) return skip(count * least_bytes(type), what);
  if (type == GgufType::array && depth >= GgufFile::max_array_depth) {
    fail(ErrorCode::limit_exceeded, "arrays are nested past the limit of {}", GgufFile::max_array_depth);
  }
  for (std::uint64_t i = 0; i < count; ++i) {
    const GgufType item_type = type == GgufType::array ? this->type() : GgufType::u8;
    const auto length = number<std::uint64_t>("a length");
    type == GgufType::array ? skip_values(item_type, length, depth + 1) : skip(length, "a string");
  }
}

}  // namespace llmcore
