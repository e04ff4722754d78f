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

/// Whether a line has a comma between digits, and separates numbers by something else: "0,5;1,5".
bool has_decimal_comma(std::string_view line) {
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  bool comma_in_number = false;
  bool other_separator = false;
  for (std::size_t at = line.find_first_of(" \t;,"); at < line.size();) {
    const std::size_t end = line.find_first_not_of(" \t;,[]\"", at);
    if (at > 0 && end != line.npos) {
      const std::string_view gap = line.substr(at, end - at);
      comma_in_number |= gap == "," && is_digit(line[at - 1]) && is_digit(line[end]);
      other_separator |= is_digit(line[at - 1]) && gap.find_first_of(",]") == gap.npos;
    }
    at = line.find_first_of(" \t;,", end);
  }
  return comma_in_number && other_separator;
}

/// As `numpy.savetxt`, CSV, JSON and Python's `print` write numbers.
class NumberText {
 public:
  void read_line(std::string_view text) {
    ++line_;
    text = without_comment(text);
    if (text.find_first_not_of(" \t,;") == text.npos) return;  // As a spreadsheet saves an empty row.
    if (has_decimal_comma(text))
      fail(ErrorCode::invalid_data, "line {}: commas seem to mark decimals; write 0.5, not 0,5", line_);
    for (bool after_comma = false; !text.empty();) {
      const char c = text[0];
      const std::string word(text.substr(0, text.find_first_of(" \t,;[]\"")));
      text.remove_prefix(std::max<std::size_t>(word.size(), 1));
      if (!word.empty()) values_.push_back(parse_float(word, line_));
      if (c == ',' && after_comma)
        fail(ErrorCode::invalid_data, "line {}: a number is missing between commas", line_);
      after_comma = c == ',' || (after_comma && (c == ' ' || c == '\t'));
      depth_ += c == '[' ? 1 : c == ']' && depth_ > 0 ? -1 : 0;
      if (c == ']') end_vector();
    }
    if (depth_ == 0) end_vector();
  }

  Floats finish() {
    if (depth_ > 0) fail(ErrorCode::invalid_data, "the numbers end before their closing bracket");
    Floats floats{std::move(values_)};
    if (width_ > 1) floats.shape = {vectors_, width_};  // A single column is how NumPy saves one vector.
    return floats;
  }

 private:
  /// A spreadsheet's errors, such as #N/A, stand for numbers and are no comments.
  static std::string_view without_comment(std::string_view text) {
    const std::size_t at = text.find('#');
    if (at == text.npos) return text;
    for (const std::string_view error : {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?"}) {
      if (text.substr(at).starts_with(error)) return text;
    }
    return text.substr(0, at);
  }

  void end_vector() {
    const std::size_t count = values_.size() - vectors_ * width_;
    if (count == 0) return;
    if (vectors_++ == 0) width_ = count;
    if (count != width_)
      fail(ErrorCode::invalid_data, "line {}: expected {} numbers, as before, found {}", line_, width_,
           count);
  }

  std::vector<float> values_;
  std::size_t line_ = 0;
  std::size_t depth_ = 0;
  std::size_t vectors_ = 0;
  std::size_t width_ = 0;
};

Floats parse_text(std::string_view text) {
  NumberText numbers;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    numbers.read_line(line);
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<std::size_t>(text.size(), 1));
  }
  return numbers.finish();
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
