#include "support/ids.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "base/error.hpp"
#include "io/file_kind.hpp"
#include "support/options.hpp"

namespace llmcore::cli {
namespace {

constexpr std::size_t ids_per_piece = 1 << 16;
constexpr std::size_t longest_word = 64;
constexpr std::string_view binary_advice =
    "binary ids need a file name that ends in .u16 or .u32, or in .npy if NumPy saved them";

bool looks_binary(std::string_view text) {
  const auto is_control = [](unsigned char c) { return c < '\t' || (c > '\r' && c < ' '); };
  return std::any_of(text.begin(), text.end(), is_control) || find_invalid_utf8(text);
}

std::string out_of_range(IdRange range, std::int32_t id, std::uint64_t position) {
  return formatted("the id {} at position {} is out of range{}", id, position,
                   id < 0 ? "" : formatted(" for a vocabulary size of {}", range.vocab_size.value_or(0)));
}

/// Runs `read`, and says how to name raw ids if it fails in a way that `suggests_raw_ids`.
void advising(const auto& read, const auto& suggests_raw_ids) {
  try {
    read();
  } catch (const Failure& failure) {
    if (!suggests_raw_ids(failure.error().message)) throw;
    fail(ErrorCode::invalid_data, "{}; {}", failure.error().message, binary_advice);
  }
}

/// The common case, at the speed of a copy.
template <typename Stored>
void widen(std::span<const std::byte> bytes, std::span<std::int32_t> ids) {
  for (std::size_t i = 0; i < ids.size(); ++i) {
    Stored id;
    std::memcpy(&id, &bytes[i * sizeof id], sizeof id);
    ids[i] = static_cast<std::int32_t>(id);
  }
}

}  // namespace

std::vector<std::int32_t> parse_ids(std::string_view list) {
  std::vector<std::int32_t> ids;
  IdListParser parser;
  parser.feed(list, ids);
  parser.finish(ids);
  return ids;
}

std::vector<std::int32_t> parse_ids(const std::vector<std::string>& words) {
  return parse_ids(joined(words, " "));
}

void IdListParser::feed(std::string_view piece, std::vector<std::int32_t>& ids) {
  for (const char c : piece) {
    const bool opens = c == '[' || c == '(';
    const bool closes = c == ']' || c == ')';
    if (opens || closes || c == ',' || c == ' ' || (c >= '\t' && c <= '\r')) {
      end_word(ids);
      if (closes && open_brackets_ == 0) refuse("a bracket is closed that was never opened");
      if (c == ',' && !comma_may_follow_) refuse("expected an id before the comma");
      if (opens || closes || c == ',') comma_may_follow_ = closes;
      open_brackets_ += opens - closes;
      line_ += c == '\n';
    } else {
      word_ += c;
      if (word_.size() == longest_word) end_word(ids);
    }
  }
}

void IdListParser::finish(std::vector<std::int32_t>& ids) {
  end_word(ids);
  if (open_brackets_ > 0) refuse("the list of ids ends before its closing bracket");
}

void IdListParser::end_word(std::vector<std::int32_t>& ids) {
  const bool is_cut = word_.size() == longest_word;
  // A byte-order mark comes along when files are joined, or one is put on the command line.
  if (word_.starts_with("\xEF\xBB\xBF")) word_.erase(0, 3);
  if (word_.empty()) return;
  std::int32_t id = 0;
  const auto [end, error] = std::from_chars(word_.data(), word_.data() + word_.size(), id);
  if (end != word_.data() + word_.size() || is_cut) {
    refuse(
        formatted("expected an id, got {}", quoted(word_.substr(0, looks_binary(word_) ? 8 : longest_word))));
  }
  if (error != std::errc()) refuse(formatted("id {} is out of range", word_));
  if (!range_.holds(id)) refuse(out_of_range(range_, id, count_));
  ids.push_back(id);
  ++count_;
  comma_may_follow_ = true;
  word_.clear();
}

void IdListParser::refuse(std::string_view problem) const {
  fail(ErrorCode::invalid_data, "{}{}", in_file_ || line_ > 1 ? formatted("line {}: ", line_) : "", problem);
}

IdReader::IdReader(const std::string& path, IdRange range)
    : stream_(path), range_(range), text_(stream_), parser_(range) {
  if (has_extension(path, ".u16")) binary_ = {.kind = 'u', .item_bytes = 2};
  if (has_extension(path, ".u32")) binary_ = {.kind = 'u', .item_bytes = 4};
  if (!has_extension(path, ".npy")) return;
  within(name(), [&] {
    advising([&] { binary_ = read_npy_header(stream_); },
             [](const std::string& message) { return message.starts_with("not a NumPy"); });
    expected_count_ = binary_->count;
    if (binary_->kind == 'f') fail(ErrorCode::invalid_data, "expected an array of integer ids, found floats");
    if (binary_->column_major) fail(ErrorCode::unsupported, "ids in Fortran order have no clear sequence");
  });
}

std::span<const std::int32_t> IdReader::next_piece() {
  within(name(), [&] { binary_ ? read_binary() : read_text(); });
  return ids_;
}

void IdReader::read_text() {
  ids_.clear();
  while (ids_.empty()) {
    const std::string_view piece = text_.next_piece();
    if (piece.empty())
      return advising([&] { parser_.finish(ids_); },
                      [&](const std::string&) { return looks_binary(parser_.word()); });
    if (bytes_read_ == 0) refuse_lookalike(bytes_of(piece));
    bytes_read_ += piece.size();
    advising([&] { parser_.feed(piece, ids_); }, [&](const std::string&) { return looks_binary(piece); });
  }
}

void IdReader::read_binary() {
  const std::size_t width = binary_->item_bytes;
  bytes_.resize(ids_per_piece * width);
  const std::size_t count = stream_.read(bytes_);
  const std::uint64_t first = bytes_read_ / width;
  if (bytes_read_ == 0 && !expected_count_) require_headerless(std::span(bytes_).first(count));
  bytes_read_ += count;
  if (count % width != 0)
    fail(ErrorCode::invalid_data, "{} bytes are not a whole number of {}-byte ids", bytes_read_, width);
  if (expected_count_ && bytes_read_ / width > *expected_count_)
    fail(ErrorCode::invalid_data, "expected {} ids, found more", *expected_count_);
  if (expected_count_ && count < bytes_.size() && bytes_read_ / width != *expected_count_) {
    fail(ErrorCode::invalid_data, "expected {} ids, found {}", *expected_count_, bytes_read_ / width);
  }

  ids_.resize(count / width);
  const bool is_plain = !binary_->big_endian && binary_->kind == 'u' && (width == 2 || width == 4);
  if (is_plain) (width == 2 ? widen<std::uint16_t> : widen<std::uint32_t>)(bytes_, ids_);
  for (std::size_t i = 0; i < ids_.size(); ++i) {
    if (is_plain && ids_[i] >= 0 && range_.holds(ids_[i])) continue;
    const std::uint64_t bits = binary_->read_item(&bytes_[i * width]);
    ids_[i] = static_cast<std::int32_t>(bits);
    const bool is_signed = binary_->kind == 'i';
    if (is_signed ? ids_[i] != static_cast<std::int64_t>(bits) : bits > INT32_MAX) {
      fail(ErrorCode::invalid_data, "id {} at position {} is out of range",
           is_signed ? formatted("{}", static_cast<std::int64_t>(bits)) : formatted("{}", bits), first + i);
    }
    if (!range_.holds(ids_[i])) fail(ErrorCode::invalid_data, "{}", out_of_range(range_, ids_[i], first + i));
  }
}

std::vector<std::int32_t> read_ids(const std::string& path, IdRange range) {
  IdReader reader(path, range);
  std::vector<std::int32_t> ids;
  for (auto piece = reader.next_piece(); !piece.empty(); piece = reader.next_piece()) {
    ids.insert(ids.end(), piece.begin(), piece.end());
  }
  return ids;
}

}  // namespace llmcore::cli
