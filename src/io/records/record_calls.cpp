#include "io/records/record_calls.hpp"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#if defined(__linux__)
#include <linux/aio_abi.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#endif

namespace llmcore {
namespace {

std::int64_t result_or_errno(std::int64_t result) { return result < 0 ? -errno : result; }

off_t offset_of(FileRange range) { return static_cast<off_t>(range.offset); }

}  // namespace

std::shared_ptr<const RecordCalls> RecordCalls::system() { return std::make_shared<RecordCalls>(); }

std::int64_t RecordCalls::read(int descriptor, FileRange range, std::byte* to) const {
  return result_or_errno(pread(descriptor, to, range.size, offset_of(range)));
}

#if defined(__linux__)

namespace {

/// Linux AIO. Unlike io_uring, it is allowed in containers by default and never starts threads.
class AioQueue final : public DirectQueue {
 public:
  AioQueue() { syscall(SYS_io_setup, max_depth, &context_); }
  AioQueue(const AioQueue&) = delete;
  AioQueue& operator=(const AioQueue&) = delete;
  ~AioQueue() override { close(); }

  bool is_open() const { return context_ != 0; }

  void add(std::size_t slot, int descriptor, FileRange range, std::byte* to) override {
    iocb& request = requests_[slot];
    request = {};
    request.aio_data = slot;
    request.aio_lio_opcode = IOCB_CMD_PREAD;
    request.aio_fildes = static_cast<std::uint32_t>(descriptor);
    request.aio_buf = reinterpret_cast<std::uintptr_t>(to);
    request.aio_nbytes = range.size;
    request.aio_offset = offset_of(range);
    added_[added_count_++] = &request;
  }

  std::span<const Completion> exchange(std::size_t least) override {
    ended_count_ = 0;
    submit();
    while (in_flight_count_ > 0 && ended_count_ < least)
      reap(std::min(least - ended_count_, in_flight_count_));
    return {ended_.data(), ended_count_};
  }

 private:
  /// The device sees nothing of a system call until all its reads are prepared, so an idle one is fed in
  /// small groups.
  void submit() {
    std::size_t taken = 0;
    while (taken < added_count_ && is_open()) {
      const std::size_t group =
          std::min(std::max<std::size_t>(4, (in_flight_count_ + taken) / 4), added_count_ - taken);
      const long count = syscall(SYS_io_submit, context_, group, &added_[taken]);
      if (count <= 0) break;
      taken += static_cast<std::size_t>(count);
    }
    for (std::size_t i = 0; i < taken; ++i) in_flight_[added_[i]->aio_data] = true;
    for (std::size_t i = taken; i < added_count_; ++i) end(added_[i]->aio_data, -EAGAIN);
    in_flight_count_ += taken;
    added_count_ = 0;
  }

  void reap(std::size_t least) {
    std::array<io_event, max_depth> events;
    const long count = syscall(SYS_io_getevents, context_, least, max_depth, events.data(), nullptr);
    if (count < 0) {
      if (errno != EINTR) abandon();
      return;
    }
    for (const io_event& event : std::span(events.data(), static_cast<std::size_t>(count)))
      end(event.data, event.res);
    in_flight_count_ -= static_cast<std::size_t>(count);
  }

  /// Closing waits for the reads in flight, after which the caller may repeat them into the same buffers.
  void abandon() {
    close();
    for (std::size_t slot = 0; slot < max_depth; ++slot) {
      if (in_flight_[slot]) end(slot, -EAGAIN);
    }
    in_flight_count_ = 0;
  }

  void end(std::size_t slot, std::int64_t result) {
    in_flight_[slot] = false;
    ended_[ended_count_++] = {slot, result};
  }

  void close() {
    if (is_open()) syscall(SYS_io_destroy, context_);
    context_ = 0;
  }

  aio_context_t context_ = 0;
  std::array<iocb, max_depth> requests_{};
  std::array<iocb*, max_depth> added_{};
  std::array<bool, max_depth> in_flight_{};
  std::array<Completion, max_depth> ended_{};
  std::size_t added_count_ = 0;
  std::size_t in_flight_count_ = 0;
  std::size_t ended_count_ = 0;
};

void advise(int descriptor, FileRange range, int advice) {
  posix_fadvise(descriptor, offset_of(range), static_cast<off_t>(range.size), advice);
}

}  // namespace

std::int64_t RecordCalls::read_if_cached(int descriptor, FileRange range, std::byte* to) const {
  const iovec buffer{to, range.size};
  return result_or_errno(preadv2(descriptor, &buffer, 1, offset_of(range), RWF_NOWAIT));
}

void RecordCalls::prefetch(int descriptor, FileRange range) const {
  advise(descriptor, range, POSIX_FADV_WILLNEED);
}

void RecordCalls::evict(int descriptor, FileRange range) const {
  advise(descriptor, range, POSIX_FADV_DONTNEED);
}

void RecordCalls::disable_read_ahead(int descriptor) const { advise(descriptor, {}, POSIX_FADV_RANDOM); }

bool RecordCalls::disable_caching(int /*descriptor*/) const { return false; }

bool RecordCalls::set_direct(int descriptor, bool direct) const {
  const int flags = fcntl(descriptor, F_GETFL);
  return flags >= 0 && fcntl(descriptor, F_SETFL, direct ? flags | O_DIRECT : flags & ~O_DIRECT) == 0;
}

std::size_t RecordCalls::direct_alignment(int descriptor) const {
#ifdef STATX_DIOALIGN
  struct statx status {};
  if (statx(descriptor, "", AT_EMPTY_PATH, STATX_DIOALIGN, &status) == 0 &&
      (status.stx_mask & STATX_DIOALIGN) != 0)
    return status.stx_dio_offset_align == 0 ? 0
                                            : std::max(status.stx_dio_offset_align, status.stx_dio_mem_align);
#endif
  // ext4 and XFS refuse a misaligned read. Others may cache it instead, as btrfs does below its block size.
  struct statfs system {};
  fstatfs(descriptor, &system);
  const auto type = static_cast<std::uint32_t>(system.f_type);
  if (type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC) return 512;
  return type == BTRFS_SUPER_MAGIC ? static_cast<std::size_t>(system.f_bsize) : 4096;
}

std::unique_ptr<DirectQueue> RecordCalls::open_queue() const {
  auto queue = std::make_unique<AioQueue>();
  if (!queue->is_open()) return nullptr;
  return queue;
}

#else  // macOS

std::int64_t RecordCalls::read_if_cached(int /*descriptor*/, FileRange /*range*/, std::byte* /*to*/) const {
  return -EOPNOTSUPP;
}

void RecordCalls::prefetch(int descriptor, FileRange range) const {
  radvisory advice{.ra_offset = offset_of(range), .ra_count = static_cast<int>(range.size)};
  fcntl(descriptor, F_RDADVISE, &advice);
}

void RecordCalls::evict(int /*descriptor*/, FileRange /*range*/) const {}

void RecordCalls::disable_read_ahead(int descriptor) const { fcntl(descriptor, F_RDAHEAD, 0); }

bool RecordCalls::disable_caching(int descriptor) const { return fcntl(descriptor, F_NOCACHE, 1) == 0; }

bool RecordCalls::set_direct(int /*descriptor*/, bool /*direct*/) const { return false; }

std::size_t RecordCalls::direct_alignment(int /*descriptor*/) const { return 0; }

std::unique_ptr<DirectQueue> RecordCalls::open_queue() const { return nullptr; }

#endif

}  // namespace llmcore
