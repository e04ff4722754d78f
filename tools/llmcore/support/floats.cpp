#include "support/floats.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "base/error.hpp"
#include "io/file_kind.hpp"
#include "llmcore/quant/number.hpp"
#include "support/npy.hpp"
#include "support/options.hpp"

namespace llmcore::cli {
namespace {

constexpr std::uint64_t max_file_bytes = std::uint64_t{16} << 30;

float value_of(const NpyHeader& header, std::uint64_t bits) {
  if (header.kind == 'i') return static_cast<float>(static_cast<std::int64_t>(bits));
  if (header.kind != 'f') return static_cast<float>(bits);
  if (header.item_bytes == 8) return static_cast<float>(std::bit_cast<double>(bits));
  if (header.item_bytes == 4) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  return f16_to_float(static_cast<std::uint16_t>(bits));
}

/// Where the item with this row-major index is stored.
std::uint64_t stored_index(const NpyHeader& header, std::uint64_t index) {
  if (!header.column_major) return index;
  std::uint64_t stored = 0;
  for (auto extent = header.shape.rbegin(); extent != header.shape.rend(); ++extent) {
    stored = stored * *extent + index % *extent;
    index /= *extent;
  }
  return stored;
}

Floats read_npy(InputStream& stream) {
  const NpyHeader header = read_npy_header(stream);
  const std::uint64_t size = checked_product(header.count, header.item_bytes, "the array");
  const auto expect_size = [&](std::uint64_t found) {
    if (found == size) return;
    fail(ErrorCode::invalid_data, "expected {} values of {} bytes, found {} bytes", header.count,
         header.item_bytes, found);
  };
  if (stream.size()) expect_size(*stream.size() - header.data_offset);
  const std::string items = stream.read_all(max_file_bytes);
  expect_size(items.size());
  Floats floats{std::vector<float>(header.count), header.shape};
  for (std::uint64_t i = 0; i < header.count; ++i) {
    floats.values[i] =
        value_of(header, header.read_item(&bytes_of(items)[stored_index(header, i) * header.item_bytes]));
  }
  return floats;
}

float parse_float(const std::string& word, std::size_t line) {
  char* end = nullptr;
  const double value = std::strtod(word.c_str(), &end);
  if (end == word.c_str() + word.size()) return static_cast<float>(value);
  fail(ErrorCode::invalid_data, "line {}: expected a number, got {}", line, quoted(word));
}

/// As `numpy.savetxt`, CSV, JSON and Python's `print` write numbers.
Floats parse_text(std::string_view text) {
  constexpr std::string_view separators = " \t\r\n,;[]#\"";
  Floats floats;
  std::size_t line = 1;
  std::size_t depth = 0;
  std::size_t vectors = 0;
  std::size_t width = 0;
  bool after_comma = false;
  const auto end_vector = [&] {
    const std::size_t count = floats.values.size() - vectors * width;
    after_comma = false;
    if (count == 0) return;
    if (vectors++ == 0) width = count;
    if (count != width)
      fail(ErrorCode::invalid_data, "line {}: expected {} numbers, as before, found {}", line, width, count);
  };
  while (!text.empty()) {
    const char c = text[0];
    const std::size_t length = c == '#' ? text.find_first_of("\r\n") : text.find_first_of(separators);
    const std::string word(text.substr(0, length));
    text.remove_prefix(std::max<std::size_t>(word.size(), 1));
    if (!word.empty() && c != '#') floats.values.push_back(parse_float(word, line));
    if (c == ',' && after_comma)
      fail(ErrorCode::invalid_data, "line {}: a number is missing between commas", line);
    after_comma = c == ',' || (after_comma && (c == ' ' || c == '\t'));
    depth += c == '[' ? 1 : c == ']' && depth > 0 ? -1 : 0;
    if (c == ']' || (depth == 0 && (c == '\n' || c == '\r'))) end_vector();
    line += c == '\n' ? 1 : 0;
  }
  end_vector();
  if (width > 1) floats.shape = {vectors, width};  // A single column is how NumPy saves one vector.
  return floats;
}

/// The file as UTF-8, if it is text. The bytes of some floats are printable, as 0.7's are, so that takes a
/// separator too, or a size that no floats have.
std::optional<std::string> text_in(const std::string& bytes) {
  const bool is_utf16 = bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
  if (!is_utf16 && !looks_like_text(bytes_of(bytes))) return std::nullopt;
  const Result<std::string> text = guarded("", [&] { return decode_text_file(bytes); });
  if (!text || !looks_like_text(bytes_of(*text))) return std::nullopt;
  const bool is_separated = text->find_first_of(" \t\r\n,;") != std::string::npos;
  return is_separated || bytes.size() % sizeof(float) != 0 ? std::optional(*text) : std::nullopt;
}

Floats read_raw_or_text(InputStream& stream) {
  const std::string bytes = stream.read_all(max_file_bytes);
  refuse_lookalike(bytes_of(bytes));
  if (const auto text = text_in(bytes)) return parse_text(*text);
  if (bytes.size() % sizeof(float) != 0) {
    fail(ErrorCode::invalid_data, "{} bytes are not a whole number of F32 values", bytes.size());
  }
  Floats floats{std::vector<float>(bytes.size() / sizeof(float))};
  std::copy(bytes.begin(), bytes.end(), reinterpret_cast<char*>(floats.values.data()));
  return floats;
}

}  // namespace

Floats read_floats(const std::string& path) {
  InputStream stream(path);
  return within(stream.name(),
                [&] { return has_extension(path, ".npy") ? read_npy(stream) : read_raw_or_text(stream); });
}

FloatWriter::FloatWriter(const std::string& path, const std::vector<std::uint64_t>& shape) : file_(path) {
  if (has_extension(path, ".npy")) file_.write(npy_header("<f4", shape));
}

}  // namespace llmcore::cli
