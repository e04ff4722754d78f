#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace llmcore {

/// A run of a file's bytes.
struct FileRange {
  std::uint64_t offset = 0;
  std::size_t size = 0;
};

/// The kernel's queue of direct reads, for one thread at a time. Destruction waits for reads in flight.
class DirectQueue {
 public:
  static constexpr std::size_t max_depth = 128;

  struct Completion {
    std::size_t slot = 0;
    std::int64_t result = 0;  ///< Bytes read, or minus an errno.
  };

  virtual ~DirectQueue() = default;

  /// Prepares a read under a `slot` below `max_depth` that is not in use.
  virtual void add(std::size_t slot, int descriptor, FileRange range, std::byte* to) = 0;

  /// Submits what was added, and waits until `least` reads have ended or fewer are left. Every read
  /// ends exactly once; one that the kernel would not take ends with EAGAIN. The span lasts until the
  /// next call.
  virtual std::span<const Completion> exchange(std::size_t least) = 0;
};

/// The system calls behind `RecordFile`. Tests override them to inject faults.
class RecordCalls {
 public:
  virtual ~RecordCalls() = default;

  /// The real calls.
  static std::shared_ptr<const RecordCalls> system();

  /// One pread. Returns the bytes read, or minus an errno.
  virtual std::int64_t read(int descriptor, FileRange range, std::byte* to) const;
  /// As `read`, but fails with EAGAIN rather than wait for the device, or EOPNOTSUPP if it cannot tell.
  virtual std::int64_t read_if_cached(int descriptor, FileRange range, std::byte* to) const;

  /// Starts fetching into the page cache. Only advice, as are the next two.
  virtual void prefetch(int descriptor, FileRange range) const;
  /// Drops the whole pages inside `range` from the page cache.
  virtual void evict(int descriptor, FileRange range) const;
  virtual void disable_read_ahead(int descriptor) const;

  /// Turns on macOS's F_NOCACHE, which needs no alignment. False where there is none.
  virtual bool disable_caching(int descriptor) const;
  /// Turns O_DIRECT on or off. False where that is refused.
  virtual bool set_direct(int descriptor, bool direct) const;
  /// The least that direct reads may have to be aligned to. If they need more they fail with EINVAL, rather
  /// than go through the page cache. 0 where they always go through it.
  virtual std::size_t direct_alignment(int descriptor) const;
  /// Null where the system has no such queue or refuses one.
  virtual std::unique_ptr<DirectQueue> open_queue() const;
};

}  // namespace llmcore
