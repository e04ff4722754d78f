#pragma once

// Lists of ids: decimal numbers separated by commas or white space, inside brackets or not. An id fits 32
// bits with a sign. A comma may end a list, but must follow an item.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/system/file.hpp"
#include "support/npy.hpp"
#include "support/text_reader.hpp"

namespace llmcore::cli {

/// The ids that a file may hold.
struct IdRange {
  /// With a value, ids run from 0 to one less than it.
  std::optional<std::size_t> vocab_size{};
  std::optional<std::int32_t> exception{};

  bool holds(std::int32_t id) const {
    return !vocab_size || static_cast<std::size_t>(id) < *vocab_size || id == exception;
  }
};

std::vector<std::int32_t> parse_ids(std::string_view list);

/// One list, spread over the words of a command line.
std::vector<std::int32_t> parse_ids(const std::vector<std::string>& words);

/// Parses a list that arrives in pieces, cut anywhere.
class IdListParser {
 public:
  IdListParser() = default;
  /// For a file, whose errors name the line.
  explicit IdListParser(IdRange range) : range_(range), in_file_(true) {}

  void feed(std::string_view piece, std::vector<std::int32_t>& ids);
  void finish(std::vector<std::int32_t>& ids);
  /// What has been fed since the last id.
  const std::string& word() const { return word_; }

 private:
  void end_word(std::vector<std::int32_t>& ids);
  [[noreturn]] void refuse(std::string_view problem) const;

  IdRange range_;
  bool in_file_ = false;
  bool comma_may_follow_ = false;
  std::string word_;
  std::uint64_t count_ = 0;
  std::uint64_t line_ = 1;
  std::uint64_t open_brackets_ = 0;
};

/// Reads a file of ids in bounded memory: binary if its name ends in .u16, .u32 or .npy, otherwise a list.
class IdReader {
 public:
  explicit IdReader(const std::string& path, IdRange range = {});
  IdReader(const IdReader&) = delete;
  IdReader& operator=(const IdReader&) = delete;

  /// The path, or "standard input".
  const std::string& name() const { return stream_.name(); }

  /// Valid until the next call; empty at the end.
  std::span<const std::int32_t> next_piece();

  /// For showing progress. The total is 0 if it is unknown.
  std::uint64_t bytes_read() const { return bytes_read_; }
  std::uint64_t total_bytes() const { return stream_.size().value_or(0); }

 private:
  void read_binary();
  void read_text();

  InputStream stream_;
  IdRange range_;
  /// How items are stored, if they are binary.
  std::optional<NpyHeader> binary_;
  std::optional<std::uint64_t> expected_count_;
  TextReader text_;
  IdListParser parser_;
  std::vector<std::byte> bytes_;
  std::vector<std::int32_t> ids_;
  std::uint64_t bytes_read_ = 0;
};

/// A whole file of ids.
std::vector<std::int32_t> read_ids(const std::string& path, IdRange range = {});

}  // namespace llmcore::cli
