#include <gtest/gtest.h>

#include <atomic>
#include <cerrno>
#include <filesystem>
#include <thread>
#include <vector>

#include "base/parallel.hpp"
#include "base/process.hpp"
#include "llmcore/base/version.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/locations.hpp"
#include "support/system.hpp"

namespace llmcore::test {
namespace {

TEST(Version, IsThePackagesVersion) {
  EXPECT_TRUE(
      contains(contents_of(source_path("CMakeLists.txt")), formatted("llmcore VERSION {} ", version)));
  EXPECT_EQ(
      formatted("{}.{}.{}", LLMCORE_VERSION / 10000, LLMCORE_VERSION / 100 % 100, LLMCORE_VERSION % 100),
      version);
}

TEST(ResultDeathTest, TakingTheValueOfAFailureEndsTheProgram) {
  const Result<int> failure = Error{ErrorCode::io, "lost"};
  EXPECT_DEATH(static_cast<void>(*failure), "");
}

TEST(Guarded, NamesTheOperationAndKeepsErrno) {
  const auto result = guarded(
      "load", [] { within("a.gguf", [] { fail_system(EACCES, "cannot read", "Permission denied"); }); });
  ASSERT_TRUE(fails_with(result, ErrorCode::io, "load: a.gguf: cannot read: Permission denied"));
  EXPECT_EQ(result.error().system_error, EACCES);
}

TEST(Guarded, LetsNoExceptionOut) {
  EXPECT_TRUE(throws([] { throw std::bad_alloc(); }, ErrorCode::out_of_memory, "out of memory"));
  EXPECT_TRUE(throws([] { throw 7; }, ErrorCode::invalid_argument, "exception"));
}

TEST(CheckedArithmetic, RefusesOverflow) {
  EXPECT_EQ(checked_product(1ULL << 31, 1ULL << 32, "x"), 1ULL << 63);
  EXPECT_TRUE(
      throws([] { return checked_product(1ULL << 32, 1ULL << 32, "x"); }, ErrorCode::limit_exceeded, "x"));
  EXPECT_TRUE(throws([] { return checked_sum(UINT64_MAX, 1, "x"); }, ErrorCode::limit_exceeded, "x"));
}

TEST(Text, PrintableEscapesWhatATerminalWouldObey) {
  EXPECT_EQ(printable("a\x1b[2J\n\x7f"), "a\\x1b[2J\\n\\x7f");
  EXPECT_EQ(printable("\xC2\x9B \xE2\x80\xAE\xE2\x80\xAC \xFF"), "\\u009b \\u202e\\u202c \\xff");
  EXPECT_EQ(printable("模型 é"), "模型 é");
}

TEST(Text, FindsTheOffsetOfInvalidUtf8) {
  EXPECT_EQ(find_invalid_utf8("aé"), std::nullopt);
  EXPECT_EQ(find_invalid_utf8("aé\xED\xA0\x80"), 3U);
  EXPECT_EQ(find_invalid_utf8("\xC0\x80"), 0U);
}

TEST(Text, FilesLoseTheirByteOrderMarks) {
  using namespace std::string_literals;
  EXPECT_EQ(decode_text_file("\xEF\xBB\xBFxé"), "xé");
  EXPECT_EQ(decode_text_file("\xFF\xFEx\0\xE9\0"s), "xé");
  EXPECT_EQ(decode_text_file("\xFE\xFF\0x\0\xE9"s), "xé");
  EXPECT_TRUE(throws([] { return decode_text_file("\xFF\xFEx"); }, ErrorCode::invalid_data, "UTF-16"));
}

TEST(ThreadPool, RunsEachTaskOnceForManyCallers) {
  const auto pool = take(make_thread_pool(4));
  EXPECT_EQ(pool->concurrency(), 4U);
  const auto call = [&] {
    for (std::size_t round = 0; round < 300; ++round) {
      std::vector<int> calls(round % 17);
      pool->run(calls.size(), [&](std::size_t i) { ++calls[i]; });
      ASSERT_EQ(calls, std::vector<int>(calls.size(), 1));
    }
  };
  std::thread other(call);
  call();
  other.join();
}

TEST(ThreadPool, WakesSleepingWorkers) {
  const auto pool = take(make_thread_pool(3));
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  std::atomic<int> arrived = 0;
  pool->run(3, [&](std::size_t) {
    ++arrived;
    while (arrived < 3) std::this_thread::yield();
  });
  EXPECT_EQ(arrived, 3);
}

TEST(ThreadPool, AllowsNestedCalls) {
  const auto pool = take(make_thread_pool(2));
  std::atomic<int> calls = 0;
  pool->run(3, [&](std::size_t) { pool->run(5, [&](std::size_t) { ++calls; }); });
  EXPECT_EQ(calls, 15);
}

TEST(ThreadPool, RefusesAbsurdSizes) {
  EXPECT_TRUE(fails_with(make_thread_pool(max_pool_threads + 1), ErrorCode::limit_exceeded, "1024"));
}

TEST(ParallelFor, ReportsTheFirstFailure) {
  const auto pool = take(make_thread_pool(4));
  const auto body = [](std::size_t i) {
    if (i >= 37) fail(ErrorCode::invalid_data, "row {}.", i);
  };
  EXPECT_TRUE(throws([&] { parallel_for(pool.get(), 100, body); }, ErrorCode::invalid_data, "row 37."));
}

using Files = std::vector<std::pair<std::string, std::string>>;

std::optional<std::size_t> quota_with(const std::string& groups, const Files& files) {
  const TemporaryFolder root;
  const auto write = [&](const std::string& path, const std::string& text) {
    std::filesystem::create_directories(std::filesystem::path(root.path(path)).parent_path());
    root.write(path, text + '\n');
  };
  write("proc/self/cgroup", groups);
  for (const auto& [path, text] : files) write("sys/fs/cgroup/" + path, text);
  return processor_quota(root.path());
}

TEST(ProcessorQuota, IsTheLeastOfACgroupAndItsAncestors) {
  if (on_windows) GTEST_SKIP() << "a folder's name cannot have a colon";
  EXPECT_EQ(quota_with("0::/", {{"cpu.max", "150000 100000"}}), 2U);
  EXPECT_EQ(quota_with("0::/", {{"cpu.max", "max 100000"}}), std::nullopt);
  EXPECT_EQ(quota_with("0::/a/b:c", {{"a/cpu.max", "3000 1000"}, {"a/b:c/cpu.max", "8000 1000"}}), 3U);
  EXPECT_EQ(quota_with("0::/a/b:c", {{"a/cpu.max", "max 1000"}, {"a/b:c/cpu.max", "10 1000"}}), 1U);
  EXPECT_EQ(quota_with("", {}), std::nullopt);
}

TEST(ProcessorQuota, ReadsVersion1AsAContainerSeesIt) {
  const auto with = [](const std::string& groups, const std::string& quota) {
    return quota_with(groups, {{"cpu/cpu.cfs_quota_us", quota}, {"cpu/cpu.cfs_period_us", "100000"}});
  };
  EXPECT_EQ(with("5:cpuset:/\n4:cpu,cpuacct:/docker/1f\n0::/", "400000"), 4U);
  EXPECT_EQ(with("4:cpu:/", "-1"), std::nullopt);
  EXPECT_EQ(with("5:cpuset:/", "400000"), std::nullopt);
}

}  // namespace
}  // namespace llmcore::test
