#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engram/plain.hpp"
#include "io/system/file.hpp"
#include "llmcore/engram/table.hpp"

namespace llmcore::bench {

/// Valid rows with the scales that trained weights have.
std::vector<std::byte> random_rows(size_t count);

/// Two tables, over 4 GiB together, in a file that was really written. It is made in $TMPDIR or /var/tmp and
/// removed at exit, unless $LLMCORE_ENGRAM_FILE names a file to keep and reuse.
class TableFixture {
 public:
  static const TableFixture& get();
  ~TableFixture();

  int descriptor() const { return file_->descriptor(); }
  plain::Tables plain_tables() const;
  std::vector<EngramTable> open(EngramIo io) const;

  /// Row ids for `tokens` tokens, spread evenly over the rows of each column as the hash spreads them.
  std::vector<uint32_t> random_ids(size_t tokens, uint64_t seed) const;
  /// Where the rows of the first `layers` layers lie, in ascending order.
  std::vector<uint64_t> offsets_of(std::span<const uint32_t> row_ids, size_t layers) const;

  /// Empties the page cache of the file, and fails if any of `offsets` is still in it.
  void make_cold(std::span<const uint64_t> offsets) const;

  /// The share of rows in `values`, [token][first `layers` layers][column], that are wrong in any bit.
  double share_wrong(std::span<const uint32_t> row_ids, size_t layers, std::span<const float> values) const;

 private:
  TableFixture();
  void write() const;

  std::vector<std::byte> pattern_;
  std::string path_;
  bool keep_ = false;
  std::unique_ptr<InputFile> file_;
  MappedFile mapping_;
};

}  // namespace llmcore::bench
