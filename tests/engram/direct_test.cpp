// Direct reads on file systems and in processes that are unlike this one.

#include <gtest/gtest.h>

#include <condition_variable>
#include <mutex>

#include "engram/tiny_model.hpp"
#include "support/expect.hpp"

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
