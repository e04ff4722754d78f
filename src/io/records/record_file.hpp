#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/pool.hpp"
#include "io/system/file.hpp"
#include "io/system/os.hpp"

namespace llmcore {

/// The records that one call wants. They are delivered in any order, on the calling thread.
class RecordJob {
 public:
  struct Read {
    std::uint64_t offset = 0;
    std::size_t tag = 0;
  };
  /// In place of an error: the file ends before the record does.
  static constexpr int end_of_file = -1;

  /// The next record to read, if any. Each is followed by one call of `deliver` or `report`.
  virtual std::optional<Read> next() noexcept = 0;
  /// `record` is valid during the call.
  virtual void deliver(std::size_t tag, const std::byte* record) noexcept = 0;
  virtual void report(std::size_t tag, int error_number) noexcept = 0;

 protected:
  ~RecordJob() = default;
};

/// A large file from which small records of one size are read at scattered offsets, many at a time.
/// Any number of threads may read at once.
class RecordFile {
 public:
  /// Each gives way to a later one where the system refuses it.
  enum class Method {
    direct,    ///< O_DIRECT or unbuffered overlapped reads, submitted together.
    uncached,  ///< One pread after another under F_NOCACHE.
    evicting,  ///< Prefetches, then preads, each followed by dropping its pages.
    cached,    ///< Preads; what the page cache lacks is prefetched together.
  };

  static constexpr std::size_t max_record_bytes = std::size_t{64} << 10;
  /// The most that one call of `read` holds in memory.
  static constexpr std::size_t scratch_bytes = std::size_t{192} << 10;

  RecordFile(std::string path, std::size_t record_bytes, Method wanted,
             std::shared_ptr<const RecordCalls> calls);
  ~RecordFile();

  const std::string& path() const { return file_.path(); }
  /// The size when it was opened.
  std::uint64_t size() const { return file_.size(); }
  Method method() const { return method_.load(std::memory_order_relaxed); }

  /// Returns when the job has no more records, and none is in flight.
  void read(RecordJob& job) const;

  /// As `read`, but gives up and returns false at the first record that is not in the page cache.
  bool read_cached(RecordJob& job) const;

 private:
  struct Scratch {
    /// `size` bytes, aligned for direct reads if `aligned`.
    std::byte* buffer(std::size_t size, bool aligned);

    std::vector<std::byte> bytes;
    std::unique_ptr<DirectQueue> queue;  // After `bytes`, so that its reads end before they are freed.
  };

  bool start_direct();
  void stop_direct() const;
  FileRange blocks_around(std::uint64_t offset) const;

  void read_direct(RecordJob& job, Scratch& scratch) const;
  void finish_direct(RecordJob& job, RecordJob::Read read, std::int64_t result, std::byte* blocks) const;
  void read_prefetched(RecordJob& job, std::byte* record) const;
  void evict(std::uint64_t offset, std::optional<std::uint64_t> next_offset) const;
  bool copy_if_cached(std::uint64_t offset, std::byte* record) const;
  void complete(RecordJob& job, RecordJob::Read read, FileRange range, std::size_t done, std::byte* to) const;

  InputFile file_;
  std::size_t record_bytes_;
  std::shared_ptr<const RecordCalls> calls_;
  std::size_t block_bytes_ = 512;
  mutable std::atomic<Method> method_;
  mutable std::atomic<bool> can_test_cache_ = true;
  mutable Pool<Scratch> scratch_;
};

}  // namespace llmcore
