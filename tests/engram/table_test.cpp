#include "llmcore/engram/table.hpp"

#include <gtest/gtest.h>

#include <cstdlib>
#include <numeric>
#include <thread>

#include "engram/tiny_model.hpp"
#include "support/expect.hpp"
#include "support/system.hpp"

namespace llmcore::test {
namespace {

using engram::TableFile;
using Ids = std::vector<uint32_t>;
using Calls = std::shared_ptr<FaultyCalls>;

class EngramTableTest : public testing::Test {
 protected:
  EngramTableTest() { std::iota(all_rows.rbegin(), all_rows.rend(), 0); }

  static Result<Ids> crcs_read(const EngramTable& table, const Ids& ids) {
    std::vector<float> values(ids.size() * 256);
    if (const auto read = table.read(ids, values); !read) return read.error();
    return crcs_of(values, 256);
  }
  void expect_all_rows(const EngramTable& table) const {
    EXPECT_EQ(take(crcs_read(table, all_rows)), tiny.crcs_of_rows(0, all_rows));
  }

  TinyModel tiny;
  TemporaryFolder folder;
  Ids all_rows = Ids(294);
};

TEST_F(EngramTableTest, ReadsEveryRowInEveryModeOnEveryInstructionSet) {
  for (const EngramIo io : every_io) {
    for (const std::string& backend : cpu_backends()) {
      expect_all_rows(take(EngramTable::open(tiny.source(0), {.io = io, .backend = backend})));
    }
  }
}

TEST_F(EngramTableTest, ReadsATableAtAnOddOffsetThatEndsWithItsFile) {
  const std::string path = folder.write("odd", "1234567" + tiny.table_bytes(0));
  for (const EngramIo io : every_io) expect_all_rows(take(EngramTable::open(path, 7, 294, {.io = io})));
}

TEST_F(EngramTableTest, BatchWalksOneLayerOfSeveralWindowsInTokenOrder) {
  constexpr size_t tokens = 1100;
  Ids ids(tokens * 48);
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = i % 48 < 24 ? UINT32_MAX : i * i / 7 % 309;
  const auto pool = take(make_thread_pool(3));
  std::vector<float> rows(309 * 256), values(tokens * 24 * 256);
  Ids each(309);
  std::iota(each.begin(), each.end(), 0);
  take(take(EngramTable::open(tiny.source(1))).read(each, rows));
  ASSERT_EQ(crcs_of(rows, 256), tiny.row_crcs[1]);

  for_each_method([&](const Calls& calls, EngramTableOptions options) {
    options.memory_limit = 0;
    const EngramTable table = TableFile::open(tiny.source(1), options, calls);
    std::fill(values.begin(), values.end(), 1.0f);
    calls->reads = 0;
    take(table.read_batch(std::span(ids).subspan(24), {tokens, 24, 48}, values, pool.get()));
    EXPECT_LE(calls->reads, 2 * 309u);
    for (size_t i = 0; i < tokens * 24; ++i) {
      ASSERT_EQ(std::memcmp(&values[i * 256], &rows[ids[i / 24 * 48 + 24 + i % 24] * 256], 1024), 0) << i;
    }
  });
}

TEST_F(EngramTableTest, EqualTokensCostOneReadAColumnAndVariedOnesAreInFlightTogether) {
  const auto calls = std::make_shared<FaultyCalls>();
  const EngramTable table = TableFile::open(tiny.source(0), {}, calls);
  Ids ids(2048 * 24);
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = i % 24 * 12;
  std::vector<float> values(ids.size() * 256);
  calls->reads = 0;
  take(table.read_batch(ids, {2048, 24, 24}, values));
  EXPECT_EQ(calls->reads, 24u);
  EXPECT_EQ(calls->most_in_flight, 24u);
  expect_all_rows(table);
  EXPECT_EQ(calls->most_in_flight, DirectQueue::max_depth);
}

TEST_F(EngramTableTest, IsSharedBetweenThreads) {
  for (const EngramIo io : every_io) {
    const EngramTable table = take(EngramTable::open(tiny.source(0), {.io = io}));
    std::thread other([&] { expect_all_rows(table); });
    expect_all_rows(table);
    other.join();
  }
}

TEST_F(EngramTableTest, OpeningNamesTheCause) {
  const auto missing = EngramTable::open(folder.path("absent"), 0, 1);
  EXPECT_TRUE(fails_with(missing, ErrorCode::not_found, "absent"));
  EXPECT_EQ(missing.error().system_error, ENOENT);
  EXPECT_TRUE(fails_with(EngramTable::open("", 0, 1), ErrorCode::invalid_argument, "path is empty"));
  EXPECT_TRUE(fails_with(EngramTable::open(tiny.path, 0, 0), ErrorCode::invalid_argument, "rows, got 0"));
  EXPECT_TRUE(fails_with(EngramTable::open(tiny.path, 0, 1000), ErrorCode::invalid_data, "truncated"));
  EXPECT_TRUE(
      fails_with(EngramTable::open(tiny.path, UINT64_MAX - 9, 1), ErrorCode::invalid_data, "truncated"));
  EXPECT_TRUE(fails_with(EngramTable::open("/dev/null", 0, 1), ErrorCode::invalid_argument, "regular file"));
  EXPECT_TRUE(fails_with(EngramTable::open({tiny.path, 0, 1, 64}), ErrorCode::invalid_argument, "not 64"));
  EXPECT_TRUE(fails_with(EngramTable::open({tiny.path, 0, 1, 80, take(Format::from_name("q4_0"))}),
                         ErrorCode::invalid_argument, "multiple"));
}

TEST_F(EngramTableTest, ARefusedReadWritesNothing) {
  const EngramTable table = take(EngramTable::open(tiny.source(0)));
  std::vector<float> values(512, 7.0f);
  const auto refused = [](const Result<void>& result, std::string_view part) {
    return fails_with(result, ErrorCode::invalid_argument, part);
  };
  EXPECT_TRUE(refused(table.read(Ids{0, 294}, values), "row 294 is out of range"));
  EXPECT_TRUE(refused(table.read(Ids{0, 1, 2}, values), "room for 3 rows"));
  EXPECT_TRUE(refused(table.read_batch(Ids{0, 1}, {1, 2, 1}, values), "stride"));
  EXPECT_TRUE(refused(table.read_batch(Ids{0, 1}, {2, 1, 2}, values), "the ids of 2 tokens"));
  EXPECT_TRUE(refused(table.read_batch(Ids{0, 1}, {SIZE_MAX, 1, SIZE_MAX}, values), "the ids of"));
  EXPECT_TRUE(refused(table.read_batch(Ids{0, 1}, {1, 0, 1}, values), "columns"));
  EXPECT_TRUE(succeeds(table.read({}, {})));
  EXPECT_EQ(values, std::vector<float>(512, 7.0f));
}

TEST_F(EngramTableTest, AnInvalidPairNamesTheLowestRow) {
  std::string bytes = tiny.table_bytes(0);
  bytes[200 * 264 + 17] = '\x7F';
  bytes[101 * 264 + 259] = '\xFF';
  const std::string path = folder.write("bad", bytes);
  for (const EngramIo io : every_io) {
    const EngramTable table = take(EngramTable::open(path, 0, 294, {.io = io}));
    EXPECT_TRUE(fails_with(crcs_read(table, all_rows), ErrorCode::invalid_data, "row 101 "));
    EXPECT_EQ(crcs_read(table, {200}).error().system_error, EDOM);
    EXPECT_EQ(take(crcs_read(table, {100, 102})), tiny.crcs_of_rows(0, Ids{100, 102}));
  }
}

TEST_F(EngramTableTest, AFileThatShrinksIsAnError) {
  for (const EngramIo io : every_io) {
    const std::string path = folder.write("shrinking", tiny.table_bytes(0));
    const EngramTable table = take(EngramTable::open(path, 0, 294, {.io = io}));
    resize_file(path, 150 * 264 + 100);
    const auto result = crcs_read(table, all_rows);
    EXPECT_TRUE(fails_with(result, ErrorCode::io, "row 150 "));
    EXPECT_EQ(result.error().system_error, EIO);
    EXPECT_EQ(take(crcs_read(table, {149})), tiny.crcs_of_rows(0, Ids{149}));
  }
}

TEST_F(EngramTableTest, ContinuesAfterShortAndInterruptedReads) {
  for_each_method([&](const Calls& calls, const EngramTableOptions& options) {
    calls->before_read = [count = 0](FileRange& range) mutable -> std::optional<int64_t> {
      range.size = std::min<size_t>(range.size, 1 + ++count % 150);
      return count % 3 == 0 ? std::optional<int64_t>(-EINTR) : std::nullopt;
    };
    expect_all_rows(TableFile::open(tiny.source(0), options, calls));
  });
}

TEST_F(EngramTableTest, ReportsADeviceErrorAndRecovers) {
  for_each_method([&](const Calls& calls, const EngramTableOptions& options) {
    const EngramTable table = TableFile::open(tiny.source(0), options, calls);
    calls->before_read = [count = 0](FileRange&) mutable {
      return ++count == 140 ? std::optional<int64_t>(-EIO) : std::nullopt;
    };
    const auto result = crcs_read(table, all_rows);
    EXPECT_TRUE(fails_with(result, ErrorCode::io, "cannot read row"));
    EXPECT_EQ(result.error().system_error, EIO);
    expect_all_rows(table);
  });
}

TEST_F(EngramTableTest, FallsBackToPreadWhereverDirectReadsAreRefused) {
  const std::function<void(FaultyCalls&)> refusals[] = {
      [](FaultyCalls& calls) { calls.allow_direct = false; },
      [](FaultyCalls& calls) { calls.allow_queue = false; },
      [](FaultyCalls& calls) {
        calls.before_read = [&](FileRange&) {
          return calls.direct ? std::optional<int64_t>(-EINVAL) : std::nullopt;
        };
      },
      [](FaultyCalls& calls) {
        calls.before_read = [&](FileRange& range) {
          return calls.direct && range.offset > 30000 ? std::optional<int64_t>(-EINVAL) : std::nullopt;
        };
      },
  };
  for (const auto& refuse : refusals) {
    const auto calls = std::make_shared<FaultyCalls>();
    refuse(*calls);
    const EngramTable table = TableFile::open(tiny.source(0), {}, calls);
    expect_all_rows(table);
    EXPECT_EQ(table.io(), EngramIo::pread);
    EXPECT_FALSE(calls->direct);
    expect_all_rows(table);
  }
}

TEST_F(EngramTableTest, ReadsInAForkedChildWhoseQueueTheKernelRefuses) {
  if (on_windows) GTEST_SKIP() << "Windows has no fork";
  const EngramTable table = take(EngramTable::open(tiny.source(0)));
  expect_all_rows(table);
  EXPECT_EXIT(std::_Exit(take(crcs_read(table, all_rows)) != tiny.crcs_of_rows(0, all_rows)),
              testing::ExitedWithCode(0), "");
}

TEST_F(EngramTableTest, AdaptsToADeviceWithLargeBlocks) {
  const auto calls = std::make_shared<FaultyCalls>();
  calls->before_read = [](FileRange& range) {
    return (range.offset | range.size) % 4096 != 0 ? std::optional<int64_t>(-EINVAL) : std::nullopt;
  };
  const EngramTable table = TableFile::open(tiny.source(0), {}, calls);
  expect_all_rows(table);
  EXPECT_EQ(table.io(), EngramIo::direct);
}

TEST_F(EngramTableTest, UsesThePageCacheWhereItCannotBeTested) {
  const auto calls = std::make_shared<FaultyCalls>();
  calls->cache_test_error = EOPNOTSUPP;
  expect_all_rows(TableFile::open(tiny.source(0), {.io = EngramIo::page_cache}, calls));
}

}  // namespace
}  // namespace llmcore::test
