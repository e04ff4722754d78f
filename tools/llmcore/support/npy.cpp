#include "support/npy.hpp"

#include <algorithm>
#include <bit>

#include "base/error.hpp"
#include "io/file_kind.hpp"
#include "io/json.hpp"
#include "support/command.hpp"

namespace llmcore::cli {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::size_t max_header_bytes = 1 << 16;

std::string read_up_to(InputStream& stream, std::size_t count) {
  std::string bytes(count, '\0');
  bytes.resize(stream.read(std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

std::string read_exactly(InputStream& stream, std::size_t count) {
  std::string bytes = read_up_to(stream, count);
  if (bytes.size() != count) fail(ErrorCode::invalid_data, "the NumPy header is truncated");
  return bytes;
}

/// The header is a Python dictionary, which differs from JSON only in its spelling.
Json parse_dictionary(std::string_view python) {
  std::string json;
  for (const char c : python) {
    if (c == ' ') continue;
    if ((c == ')' || c == '}' || c == ']') && json.ends_with(',')) json.pop_back();
    const bool starts_boolean = json.ends_with(':') && (c == 'T' || c == 'F');
    json += c == '\''        ? '"'
            : c == '('       ? '['
            : c == ')'       ? ']'
            : starts_boolean ? static_cast<char>(c - 'A' + 'a')
                             : c;
  }
  return Json::parse(json);
}

}  // namespace

std::uint64_t NpyHeader::read_item(const std::byte* bytes) const {
  std::uint64_t bits = 0;
  for (std::size_t i = 0; i < item_bytes; ++i) {
    bits = bits << 8 | std::to_integer<std::uint64_t>(bytes[big_endian ? i : item_bytes - 1 - i]);
  }
  const std::size_t unused = 64 - 8 * item_bytes;
  return kind == 'i' ? static_cast<std::int64_t>(bits << unused) >> unused : bits;
}

NpyHeader read_npy_header(InputStream& stream) {
  const std::string start = read_up_to(stream, magic.size());
  if (start != magic) {
    refuse_lookalike(bytes_of(start + read_up_to(stream, identifying_bytes)));
    fail(ErrorCode::invalid_data, "not a NumPy file, although its name ends in .npy");
  }
  const NpyHeader length_field{.kind = 'u', .item_bytes = read_exactly(stream, 2)[0] == 1 ? 2u : 4u};
  const std::uint64_t length =
      length_field.read_item(bytes_of(read_exactly(stream, length_field.item_bytes)).data());
  if (length > max_header_bytes)
    fail(ErrorCode::limit_exceeded, "the NumPy header is over {} bytes", max_header_bytes);

  const std::string text = read_exactly(stream, length);
  const Json dictionary = within("the NumPy header", [&] { return parse_dictionary(text); });
  if (dictionary["descr"].node->is_array())
    fail(ErrorCode::unsupported, "the NumPy array holds records, not plain numbers");
  const std::string type = dictionary["descr"].string();
  NpyHeader header{.data_offset = magic.size() + 2 + length_field.item_bytes + length};
  header.item_bytes = type.size() == 3 ? parse_unsigned(type.substr(2)).value_or(0) : 0;
  if (type.ends_with("V2") || type.ends_with("V1") || type.ends_with("f1")) {
    fail(ErrorCode::unsupported,
         "the NumPy type {} is untyped bytes, which is how it saves ml_dtypes' bfloat16 and float8; save the "
         "array with .astype(numpy.float32)",
         quoted(type));
  }
  if (!std::has_single_bit(header.item_bytes) ||
      std::string_view("fiub").find(type[1]) == std::string_view::npos) {
    fail(ErrorCode::unsupported, "the NumPy type {} is not a plain number", quoted(type));
  }
  header.kind = type[1];
  header.big_endian = type[0] == '>';
  header.shape = dictionary["shape"].integers<std::uint64_t>();
  for (const std::uint64_t extent : header.shape)
    header.count = checked_product(header.count, extent, "the array");
  header.column_major =
      dictionary["fortran_order"].boolean() &&
      std::count_if(header.shape.begin(), header.shape.end(), [](auto n) { return n > 1; }) > 1;
  return header;
}

std::string npy_header(std::string_view type, std::span<const std::uint64_t> shape) {
  std::string extents;
  for (const std::uint64_t extent : shape) extents += formatted("{}, ", extent);
  std::string text = formatted("{{'descr': '{}', 'fortran_order': False, 'shape': ({}), }}", type, extents);
  const std::size_t preamble = magic.size() + 4;
  text.append(64 - (preamble + text.size()) % 64, ' ');
  text.back() = '\n';
  const char version_and_length[] = {1, 0, static_cast<char>(text.size()),
                                     static_cast<char>(text.size() >> 8)};
  return std::string(magic).append(version_and_length, 4).append(text);
}

}  // namespace llmcore::cli
