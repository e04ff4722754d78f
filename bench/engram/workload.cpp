#include "engram/workload.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "base/error.hpp"
#include "io/system/os.hpp"
#include "io/system/output_file.hpp"
#include "support/random_matrix.hpp"

namespace llmcore::bench {
namespace {

constexpr uint64_t column_rows = 340'007;
constexpr uint64_t table_rows = plain::columns * column_rows;
constexpr uint64_t table_bytes = table_rows * EngramRow::bytes;
static_assert(2 * table_bytes >= uint64_t{4} << 30);

/// The file repeats this many rows, so that any row's values are known.
constexpr size_t pattern_rows = 16'381;

#if defined(__APPLE__)
using PageFlag = char;
#else
using PageFlag = unsigned char;
#endif

}  // namespace

std::vector<std::byte> random_rows(size_t count) {
  test::Random random(count);
  std::vector<std::byte> rows(count * EngramRow::bytes);
  for (size_t i = 0; i < rows.size(); ++i) {
    const bool is_code = i % EngramRow::bytes < EngramRow::width;
    rows[i] =
        static_cast<std::byte>(is_code ? random.below(0x7F) | random.below(2) << 7 : 112 + random.below(16));
  }
  return rows;
}

const TableFixture& TableFixture::get() {
  static const TableFixture fixture;
  return fixture;
}

TableFixture::TableFixture() : pattern_(random_rows(pattern_rows)) {
  const char* kept = std::getenv("LLMCORE_ENGRAM_FILE");
  const char* folder = std::getenv("TMPDIR");
  keep_ = kept != nullptr;
  path_ = kept ? kept : formatted("{}/llmcore-engram-{}.bin", folder ? folder : "/var/tmp", getpid());
  if (!std::filesystem::exists(path_)) write();
  file_ = std::make_unique<InputFile>(path_);
  if (file_->size() != 2 * table_bytes)
    fail(ErrorCode::invalid_data, "{} is not this benchmark's file", quoted(path_));
  mapping_ = MappedFile(*file_);
  RecordCalls().disable_read_ahead(descriptor());
}

TableFixture::~TableFixture() {
  if (!keep_) unlink(path_.c_str());
}

void TableFixture::write() const {
  OutputFile file(path_);
  for (uint64_t written = 0; written < 2 * table_bytes; written += pattern_.size()) {
    file.write(std::span(pattern_).first(std::min<uint64_t>(pattern_.size(), 2 * table_bytes - written)));
  }
  file.commit();
  // Pages that are still dirty could not be dropped.
  if (fsync(InputFile(path_).descriptor()) != 0) os::fail(errno, "cannot write the tables");
}

plain::Tables TableFixture::plain_tables() const {
  return {{{descriptor(), 0}, {descriptor(), table_bytes}}};
}

std::vector<EngramTable> TableFixture::open(EngramIo io) const {
  return {take(EngramTable::open(path_, 0, table_rows, {.io = io})),
          take(EngramTable::open(path_, table_bytes, table_rows, {.io = io}))};
}

std::vector<uint32_t> TableFixture::random_ids(size_t tokens, uint64_t seed) const {
  test::Random random(seed);
  std::vector<uint32_t> ids(tokens * plain::ids_per_token);
  for (size_t i = 0; i < ids.size(); ++i)
    ids[i] = i % plain::columns * column_rows + random.below(column_rows);
  return ids;
}

std::vector<uint64_t> TableFixture::offsets_of(std::span<const uint32_t> row_ids, size_t layers) const {
  std::vector<uint64_t> offsets;
  for (size_t i = 0; i < row_ids.size(); ++i) {
    const size_t layer = i / plain::columns % 2;
    if (layer < layers) offsets.push_back(layer * table_bytes + uint64_t{row_ids[i]} * EngramRow::bytes);
  }
  std::sort(offsets.begin(), offsets.end());
  return offsets;
}

void TableFixture::make_cold(std::span<const uint64_t> offsets) const {
  auto* const start = const_cast<std::byte*>(mapping_.bytes().data());
  RecordCalls().evict(descriptor(), {0, 0});
#if defined(__APPLE__)
  msync(start, file_->size(), MS_INVALIDATE);
#endif
  const auto page = static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
  for (const uint64_t offset : offsets) {
    PageFlag flag = 0;
    if (mincore(start + offset / page * page, 1, &flag) == 0 && (flag & 1) == 0) continue;
    fail(ErrorCode::io, "{} stays in memory; set TMPDIR to a folder on a disk", quoted(path_));
  }
}

double TableFixture::share_wrong(std::span<const uint32_t> row_ids, size_t layers,
                                 std::span<const float> values) const {
  size_t rows = 0, wrong = 0;
  for (size_t i = 0; i < row_ids.size(); ++i) {
    const size_t layer = i / plain::columns % 2;
    if (layer >= layers) continue;
    float expected[EngramRow::width];
    plain::decode(&pattern_[(layer * table_rows + row_ids[i]) % pattern_rows * EngramRow::bytes], expected);
    wrong += std::memcmp(expected, &values[rows++ * EngramRow::width], sizeof expected) != 0;
  }
  return static_cast<double>(wrong) / static_cast<double>(rows);
}

}  // namespace llmcore::bench
