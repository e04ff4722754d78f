// What reading leaves in memory, on files too large or too cold for the fixtures to show.

#include <gtest/gtest.h>

#include <fstream>

#include "engram/tiny_model.hpp"
#include "io/system/file.hpp"
#include "llmcore/engram/model.hpp"
#include "support/expect.hpp"
#include "support/gguf_builder.hpp"
#include "support/system.hpp"

#if defined(__linux__)
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
#endif
#if defined(__GLIBC__)
#include <malloc.h>
#endif

namespace llmcore::test {
namespace {

using Ids = std::vector<uint32_t>;

#if defined(__linux__)

size_t cached_pages(const InputFile& file) {
  const MappedFile mapping(file);
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  std::vector<unsigned char> flags((file.size() + page - 1) / page);
  EXPECT_EQ(mincore(const_cast<std::byte*>(mapping.bytes().data()), file.size(), flags.data()), 0);
  return static_cast<size_t>(
      std::count_if(flags.begin(), flags.end(), [](unsigned char flag) { return flag & 1; }));
}

TEST(EngramFootprint, RowsStayOutOfThePageCacheUnlessAskedFor) {
  const TinyModel tiny;
  const TemporaryFolder folder;
  const std::string rows = tiny.table_bytes(0);
  std::string bytes;
  for (int copy = 0; copy < 60; ++copy) bytes += rows;
  const InputFile file(folder.write("table", bytes));
  ASSERT_EQ(fdatasync(file.descriptor()), 0);
  posix_fadvise(file.descriptor(), 0, 0, POSIX_FADV_DONTNEED);
  if (cached_pages(file) != 0) GTEST_SKIP() << "this file system keeps files in memory";

  Ids ids;
  for (uint32_t i = 0; i < 480; ++i) ids.push_back(i % 5 == 0 ? i / 5 : i * 7919 % (60 * 294));
  ids.back() = 60 * 294 - 1;
  std::vector<float> values(ids.size() * 256);

  // A file system that accepts O_DIRECT, and then refuses the reads.
  const auto calls = std::make_shared<FaultyCalls>();
  const EngramTable refusing = engram::TableFile::open({file.path(), 0, 60 * 294}, {}, calls);
  calls->before_read = [&](FileRange&) {
    return calls->direct ? std::optional<int64_t>(-EINVAL) : std::nullopt;
  };
  posix_fadvise(file.descriptor(), 0, 0, POSIX_FADV_DONTNEED);
  take(refusing.read_batch(ids, {20, 24, 24}, values));
  EXPECT_EQ(cached_pages(file), 0u);

  for (const EngramIo io : every_io) {
    const EngramTable table = take(EngramTable::open(file.path(), 0, 60 * 294, {.io = io}));
    take(table.read_batch(ids, {20, 24, 24}, values));
    EngramReader reader = take(EngramReader::create({&table, 1}, 24));
    take(reader.start(ids, values));
    take(reader.wait_all());
    EXPECT_EQ(crcs_of(values, 256)[1], tiny.row_crcs[0][ids[1] % 294]);
    EXPECT_EQ(cached_pages(file) > 0, io == EngramIo::page_cache) << "mode " << static_cast<int>(io);
    EXPECT_FALSE(contains(read_file("/proc/self/maps", 1 << 24), file.path()));
  }
}

#endif

TEST(EngramFootprint, ScratchIsBoundedAndDoesNotGrowWithThePrompt) {
#if defined(__GLIBC__) && __GLIBC_MINOR__ >= 33
  const auto heap_bytes = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
  constexpr size_t tokens = 200'000;
  Ids ids(tokens * 24);
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = i % 24;
  std::vector<float> values(ids.size());
  if (heap_bytes() < values.size()) GTEST_SKIP() << "the heap cannot be measured under this allocator";
  const EngramTable table = take(EngramTable::open({TinyModel().path, 0, 1000, 1, numbers::f16}));

  const size_t before = heap_bytes();
  take(table.read_batch(ids, {2048, 24, 24}, values));
  const size_t after_short = heap_bytes();
  take(table.read_batch(ids, {tokens, 24, 24}, values));
  EXPECT_EQ(heap_bytes(), after_short);
  EXPECT_LE(after_short - before, size_t{384} << 10);
#else
  GTEST_SKIP() << "only glibc can measure the heap";
#endif
}

/// DeepSeek V4.1's headers, to be followed by 189 GiB of rows.
std::string real_size_header(uint64_t second_table) {
  const EngramLayout& layout = deepseek_v41_engram;
  const auto listed = [](auto span) { return std::vector(span.begin(), span.end()); };
  return GgufBuilder()
      .key("general.architecture", "deepseek41")
      .align(16384)
      .key("deepseek41.engram.encoding", "e4m3_e8m0_32_row264")
      .key("deepseek41.engram.layer_ids", Ids{1, 14})
      .key("deepseek41.engram.rows", listed(layout.rows))
      .key("deepseek41.engram.compressed_vocab_size", layout.compressed_vocab_size)
      .key("deepseek41.engram.pad_id", 2u)
      .key("deepseek41.engram.token_map", Ids{0, 1, 2})
      .key("deepseek41.engram.primes", listed(layout.moduli))
      .key("deepseek41.engram.multipliers", listed(layout.multipliers))
      .record("blk.1.engram_embd.weight", {264, layout.rows[0]}, 24, 0)
      .record("blk.14.engram_embd.weight", {264, layout.rows[1]}, 24, second_table)
      .bytes();
}

TEST(EngramFootprint, ReadsBeyondFourGibibytesOfASparseFileOfTheRealSize) {
  const TinyModel tiny;
  const TemporaryFolder folder;
  constexpr uint64_t starts[] = {0, 101'377'638'400}, second_bytes = 101'380'404'048;
  const std::string header = real_size_header(starts[1]), path = folder.write("real.gguf", header);
  const auto resized = guarded("", [&] { resize_file(path, header.size() + starts[1] + second_bytes); });
  if (!resized) GTEST_SKIP() << "no sparse file of this size here: " << resized.error().message;

  // The published rows of compressed id 0 in columns 0 and 23, and the last row of each table.
  const Ids written[] = {{5702652, 380066193, 384006167}, {14361964, 372375971, 384016681}};
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  for (size_t layer = 0; layer < 2; ++layer) {
    for (size_t i = 0; i < 3; ++i) {
      file.seekp(
          static_cast<std::streamoff>(header.size() + starts[layer] + uint64_t{written[layer][i]} * 264));
      file << tiny.table_bytes(layer).substr(i * 264, 264);
    }
  }
  file.close();

  Ids expected(48, crc32(std::vector<float>(256)));
  for (size_t layer = 0; layer < 2; ++layer) {
    expected[layer * 24] = tiny.row_crcs[layer][0];
    expected[layer * 24 + 23] = tiny.row_crcs[layer][1];
  }
  for (const EngramIo io : every_io) {
    const EngramModel model = take(EngramModel::open(path, {.io = io}));
    EngramHistory history;
    Ids ids(48);
    std::vector<float> values(model.values_per_token(), 1.0f);
    take(model.hasher().hash(history, std::array{0}, ids));
    take(model.read(ids, values));
    EXPECT_EQ(crcs_of(values, 256), expected);
    for (size_t layer = 0; layer < 2; ++layer) {
      take(model.tables()[layer].read({&written[layer][2], 1}, values));
      EXPECT_EQ(crc32(std::span(values).first(256)), tiny.row_crcs[layer][2]);
    }
  }
}

}  // namespace
}  // namespace llmcore::test
