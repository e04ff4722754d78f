#include "io/checkpoints/module.hpp"

#include <algorithm>
#include <cstring>

#include "base/error.hpp"

namespace llmcore::checkpoints {
namespace {

/// Empty if `number` will do.
std::string_view expected_instead(const NumberLayout* number, Holds holds) {
  const unsigned bits = number ? number->bits() : 0;
  const bool integer = number && number->is_integer();
  const bool floating = number && !integer;
  switch (holds) {
    case Holds::words: return integer && bits == 32 ? "" : "32-bit integers";
    case Holds::bytes: return integer && bits == 8 ? "" : "8-bit integers";
    case Holds::integers: return integer && bits <= 32 ? "" : "integers of up to 32 bits";
    case Holds::byte_floats: return floating && bits == 8 && number->is_signed() ? "" : "FP8";
    case Holds::scales:
      return (floating && bits <= 32) || (integer && bits == 8 && !number->is_signed()) ? "" : "floats";
    case Holds::anything: break;
  }
  return number ? "" : "numbers of whole bytes";
}

std::uint64_t count_of(std::span<const std::uint64_t> shape) {
  std::uint64_t count = 1;
  for (const std::uint64_t size : shape) count = checked_product(count, size, "the shape");
  return count;
}

}  // namespace

std::optional<Json> Settings::find(std::string_view key) const {
  for (const Json& object : objects_) {
    if (auto value = object.find(key)) return value;
  }
  return std::nullopt;
}

Json Settings::operator[](std::string_view key) const {
  const auto value = find(key);
  return value ? *value : objects_.front()[key];
}

std::string Settings::choice(std::string_view key, std::initializer_list<std::string_view> known) const {
  const auto value = find(key);
  for (const std::string_view word : known) {
    if (!value || (value->node->is_string() && equal_ignoring_case(value->string(), word)))
      return std::string(word);
  }
  unsupported(key, *value, joined(std::vector(known)));
}

void Settings::forbid(std::string_view key) const {
  const auto value = find(key);
  const std::string text = value ? value->text() : "false";
  if (text != "false" && text != "{}" && text != "[]") unsupported(key, *value);
}

void unsupported(std::string_view key, const Json& value, std::string_view supported) {
  fail(ErrorCode::unsupported, "{} {} is not supported{}{}", key,
       value.node->is_string() ? quoted(value.string()) : printable(value.text().substr(0, 200)),
       supported.empty() ? "" : "; llmcore reads ", supported);
}

std::size_t extent_of(const Json& value) { return value.integer<std::size_t>(1, CompositeView::max_extent); }

std::uint64_t extent(const StoredTensor& tensor, std::size_t back) {
  if (tensor.shape.size() < std::max<std::size_t>(2, back + 1) || tensor.size == 0) {
    fail(ErrorCode::invalid_data, "tensor {} has the shape {}, which holds no matrix", quoted(tensor.name),
         json_text(tensor.shape));
  }
  return tensor.shape.rbegin()[static_cast<std::ptrdiff_t>(back)];
}

const StoredTensor& Module::take(std::string_view suffix, Holds holds) {
  const std::string full_name = prefix_ + std::string(suffix);
  const StoredTensor* tensor = folder_.find(full_name);
  if (!tensor) fail(ErrorCode::invalid_data, "tensor {} is missing", quoted(full_name));
  const std::string_view expected =
      expected_instead(tensor->format ? tensor->format->number() : nullptr, holds);
  if (!expected.empty())
    fail(ErrorCode::invalid_data, "tensor {} is {}; expected {}", quoted(full_name), quoted(tensor->type),
         expected);
  if (std::find(weight.tensors.begin(), weight.tensors.end(), tensor) == weight.tensors.end())
    weight.tensors.push_back(tensor);
  return *tensor;
}

void Module::forbid(std::string_view suffix) const {
  if (has(suffix)) fail(ErrorCode::unsupported, "it has a {}, which is not supported", suffix);
}

std::vector<double> Module::values(std::string_view suffix, std::size_t least, std::size_t most) {
  const StoredTensor& tensor = take(suffix, Holds::anything);
  const NumberLayout& number = *tensor.format->number();
  const std::size_t count = tensor.size / number.bytes();
  if (count != least && count != most) {
    fail(ErrorCode::invalid_data, "tensor {} has the shape {}, but its number of values should be {}",
         quoted(tensor.name), json_text(tensor.shape), most);
  }
  const std::vector<std::byte> bytes = read(tensor);
  std::vector<double> result;
  for (std::size_t i = 0; i < count; ++i) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, &bytes[i * number.bytes()], number.bytes());
    result.push_back(number.is_integer() ? static_cast<double>(detail::to_integer(number, bits))
                                         : to_float(number, bits));
  }
  return result;
}

void Module::set_shape(const StoredTensor& codes, std::uint64_t rows, std::uint64_t columns,
                       std::size_t inner) {
  weight.shape.assign(codes.shape.begin(), codes.shape.end() - static_cast<std::ptrdiff_t>(inner));
  weight.shape.insert(weight.shape.end(), {rows, columns});
  if (rows == 0 || columns == 0 || columns > CompositeView::max_extent ||
      checked_product(matrices(), rows, "the shape") > CompositeView::max_extent)
    fail(ErrorCode::invalid_data, "the shape {} is empty or too large", json_text(weight.shape));
}

std::uint64_t Module::matrices() const {
  return count_of(std::span(weight.shape).first(weight.shape.size() - 2));
}

void Module::set_codes(std::string_view suffix, Holds holds, std::optional<NumberLayout> number) {
  const StoredTensor& codes = take(suffix, holds);
  const NumberLayout& stored = *codes.format->number();
  const std::size_t bits = number.value_or(stored).bits();
  const std::size_t columns = extent(codes, 0) * stored.bits() / bits;
  set_shape(codes, extent(codes, 1), columns);
  weight.codes = part(suffix, holds, {rows(), columns * bits / stored.bits()});
  weight.codes.number = number.value_or(stored);
}

Part Module::part(std::string_view suffix, Holds holds, const Shape& shape) {
  const StoredTensor& tensor = take(suffix, holds);
  Shape expected(weight.shape.begin(), weight.shape.end() - 2);
  expected.insert(expected.end(), shape.begin(), shape.end());
  // Writers differ in the extents of 1 that they keep.
  const auto squeezed = [](Shape extents) { return std::erase(extents, 1), extents; };
  const bool is_shared = count_of(shape) == 1 && count_of(tensor.shape) == 1;
  if (squeezed(tensor.shape) != squeezed(expected) && !is_shared) {
    fail(ErrorCode::invalid_data, "tensor {} has the shape {}, but the config implies {} for a weight of {}",
         quoted(tensor.name), json_text(tensor.shape), json_text(expected), json_text(weight.shape));
  }
  Part result{{}, &tensor};
  result.number = *tensor.format->number();
  result.stream_stride = count_of(std::span(shape).subspan(1)) * result.number.bytes();
  result.matrix_stride = is_shared ? 0 : shape[0] * result.stream_stride;
  if (holds == Holds::scales && result.number.is_integer()) result.number = numbers::e8m0;
  return result;
}

Part Module::tiles(std::string_view suffix, Holds holds, std::size_t tile_rows, std::size_t tile_columns) {
  Part result = part(suffix, holds, {(rows() - 1) / tile_rows + 1, (columns() - 1) / tile_columns + 1});
  result.tile_rows = tile_rows;
  result.tile_columns = tile_columns;
  return result;
}

void Module::set_factors(std::string_view suffix) {
  for (const double value : values(suffix, 1, matrices()))
    weight.factors.push_back(static_cast<float>(value));
}

}  // namespace llmcore::checkpoints
