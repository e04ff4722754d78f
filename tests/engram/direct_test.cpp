// Direct reads on file systems and in processes that are unlike this one.

#include <gtest/gtest.h>

#include <condition_variable>
#include <mutex>

#include "engram/tiny_model.hpp"
#include "support/expect.hpp"
#include "support/system.hpp"

namespace llmcore::test {
namespace {

/// Holds each thread until `expected` have come. It gives up, rather than hang a failing test.
class Meeting {
 public:
  explicit Meeting(int expected) : missing_(expected) {}

  void attend() {
    std::unique_lock lock(mutex_);
    --missing_;
    changed_.notify_all();
    EXPECT_TRUE(changed_.wait_for(lock, std::chrono::minutes(1), [&] { return missing_ <= 0; }));
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  int missing_;
};

TEST(EngramDirect, NeverMakesAReadThatTheFileSystemWouldCache) {
  const TinyModel tiny;
  const std::vector<uint32_t> ids{0, 15, 100, 293};
  // btrfs, a file that cannot be read directly, and btrfs with large pages.
  for (const size_t alignment : {4096, 0, 65536}) {
    const auto calls = std::make_shared<FaultyCalls>();
    calls->alignment = alignment;
    calls->before_read = [&](FileRange& range) {
      EXPECT_TRUE(!calls->direct || (alignment != 0 && (range.offset | range.size) % alignment == 0));
      return std::nullopt;
    };
    const EngramTable table = engram::TableFile::open(tiny.source(0), {}, calls);
    std::vector<float> values(ids.size() * 256);
    take(table.read(ids, values));
    EXPECT_EQ(crcs_of(values, 256), tiny.crcs_of_rows(0, ids));
    EXPECT_EQ(table.io(), alignment == 4096 ? EngramIo::direct : EngramIo::pread);
  }
}

TEST(EngramDirect, TheSystemsQueueHoldsManyReadsAndEndsEachOnce) {
  constexpr size_t block = 4096, depth = DirectQueue::max_depth;
  const TemporaryFolder folder;
  std::string bytes;
  for (size_t i = 0; i < depth; ++i) bytes.append(i + 1 < depth ? block : 100, static_cast<char>(i));
  const InputFile file(folder.write("blocks", bytes));
  const RecordCalls calls;
  const auto queue =
      calls.set_direct(file.descriptor(), true) ? calls.open_queue(file.descriptor()) : nullptr;
  if (!queue && !on_windows) GTEST_SKIP() << "there is no queue of direct reads here";
  ASSERT_TRUE(queue);

  std::byte* const buffers = os::allocate_pages(depth * block);
  for (size_t slot = 0; slot < depth; ++slot) queue->add(slot, {slot * block, block}, buffers + slot * block);
  std::vector<int64_t> counts(depth), expected(depth, block);
  expected.back() = 100;
  for (const size_t least : {depth / 4, depth}) {
    for (const auto& [slot, result] : queue->exchange(least)) counts[slot] += result;
  }
  EXPECT_EQ(counts, expected);
  EXPECT_TRUE(as_text({buffers, bytes.size()}) == bytes);
  os::free_pages({buffers, depth * block});
}

#ifdef _WIN32  // Elsewhere this depends on the file system.
TEST(EngramDirect, StaysDirectOnWindows) {
  const EngramTable table = take(EngramTable::open(TinyModel().source(0)));
  std::vector<float> values(3 * 256);
  take(table.read(std::array{0U, 100U, 293U}, values));
  EXPECT_EQ(table.io(), EngramIo::direct);
}
#endif

TEST(EngramDirect, ClosesTheQueuesOfAllThreadsAtOnce) {
  constexpr int threads = 4;
  Meeting reading(threads), closing(threads);
  std::atomic<int> closed = 0;
  const auto calls = std::make_shared<FaultyCalls>();
  calls->on_queue_close = [&] {
    closing.attend();
    ++closed;
  };
  {
    const EngramTable table = engram::TableFile::open(TinyModel().source(0), {}, calls);
    calls->before_read = [&](FileRange&) {
      reading.attend();
      return std::nullopt;
    };
    take(make_thread_pool(threads))->run(threads, [&](size_t) {
      std::vector<float> values(256);
      EXPECT_TRUE(succeeds(table.read(std::array{0U}, values)));
    });
  }
  EXPECT_EQ(closed, threads);
}

}  // namespace
}  // namespace llmcore::test
