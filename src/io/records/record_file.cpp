#include "io/records/record_file.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <numeric>
#include <utility>

#include "base/arithmetic.hpp"
#include "llmcore/base/executor.hpp"

namespace llmcore {
namespace {

/// A file whose direct reads need a larger alignment is read in another way.
constexpr std::size_t largest_block = 4096;
constexpr std::size_t direct_buffer_bytes = std::size_t{160} << 10;
constexpr std::size_t prefetch_depth = 64;

constexpr std::uint64_t round_down(std::uint64_t value, std::uint64_t step) { return value / step * step; }

}  // namespace

std::byte* RecordFile::Scratch::buffer(std::size_t size, bool aligned) {
  const std::size_t alignment = aligned ? largest_block : 1;
  if (bytes.size() < size + alignment) bytes = std::vector<std::byte>(size + alignment);
  void* start = bytes.data();
  std::size_t space = bytes.size();
  return static_cast<std::byte*>(std::align(alignment, size, start, space));
}

RecordFile::RecordFile(std::string path, std::size_t record_bytes, Method wanted,
                       std::shared_ptr<const RecordCalls> calls)
    : file_(std::move(path)), record_bytes_(record_bytes), calls_(std::move(calls)), method_(wanted) {
  calls_->disable_read_ahead(file_.descriptor());
  if (wanted == Method::cached || (wanted == Method::direct && start_direct())) return;
  method_ = calls_->disable_caching(file_.descriptor()) ? Method::uncached : Method::evicting;
}

/// Linux takes some tens of milliseconds to close a queue, but no longer to close many at once.
RecordFile::~RecordFile() {
  std::vector<std::unique_ptr<Scratch>> idle = scratch_.take_idle();
  std::erase_if(idle, [](const auto& scratch) { return !scratch->queue; });
  if (idle.size() < 2) return;
  if (const auto closers = make_thread_pool(std::min(idle.size(), max_pool_threads)))
    (*closers)->run(idle.size(), [&](std::size_t i) { idle[i].reset(); });
}

/// Turns O_DIRECT on, and finds the smallest block that bypasses the page cache.
bool RecordFile::start_direct() {
  const std::size_t alignment = calls_->direct_alignment(file_.descriptor());
  block_bytes_ = std::max(block_bytes_, alignment);
  if (alignment == 0 || !calls_->set_direct(file_.descriptor(), true)) return false;
  Scratch scratch;
  std::byte* buffer = scratch.buffer(2 * largest_block, true);
  for (; block_bytes_ <= largest_block; block_bytes_ *= 2) {
    if (calls_->read(file_.descriptor(), {0, block_bytes_}, buffer + block_bytes_) != -EINVAL) return true;
  }
  stop_direct();
  return false;
}

void RecordFile::stop_direct() const {
  calls_->set_direct(file_.descriptor(), false);
  method_ = Method::evicting;
}

FileRange RecordFile::blocks_around(std::uint64_t offset) const {
  const std::uint64_t first = round_down(offset, block_bytes_);
  return {first, round_up(offset + record_bytes_, block_bytes_) - first};
}

void RecordFile::read(RecordJob& job) const {
  const auto scratch = scratch_.borrow();
  if (method() == Method::direct) {
    if (!scratch->queue) scratch->queue = calls_->open_queue(file_.descriptor());
    if (scratch->queue) return read_direct(job, *scratch);
    stop_direct();
  }
  std::byte* record = scratch->buffer(record_bytes_, false);
  if (method() != Method::uncached) return read_prefetched(job, record);
  while (const auto read = job.next()) complete(job, *read, {read->offset, record_bytes_}, 0, record);
}

bool RecordFile::read_cached(RecordJob& job) const {
  if (method() != Method::cached) return false;
  const auto scratch = scratch_.borrow();
  std::byte* record = scratch->buffer(record_bytes_, false);
  while (const auto read = job.next()) {
    if (!copy_if_cached(read->offset, record)) return false;
    job.deliver(read->tag, record);
  }
  return true;
}

void RecordFile::read_direct(RecordJob& job, Scratch& scratch) const {
  const std::size_t slot_bytes = round_up(record_bytes_ + block_bytes_ - 1, block_bytes_);
  const std::size_t depth = std::min(DirectQueue::max_depth, direct_buffer_bytes / slot_bytes);
  std::byte* buffers = scratch.buffer(depth * slot_bytes, true);

  std::array<RecordJob::Read, DirectQueue::max_depth> reads;
  std::array<std::size_t, DirectQueue::max_depth> free_slots;
  std::iota(free_slots.begin(), free_slots.end(), 0);
  std::size_t free_count = depth;
  for (bool more = true;;) {
    while (more && free_count > 0) {
      const auto read = job.next();
      more = read.has_value();
      if (!more) break;
      const std::size_t slot = free_slots[--free_count];
      reads[slot] = *read;
      scratch.queue->add(slot, blocks_around(read->offset), buffers + slot * slot_bytes);
    }
    if (free_count == depth) return;
    // Refilling a quarter at a time keeps the device busy, and shares each system call among many reads.
    for (const auto& [slot, result] : scratch.queue->exchange(more ? (depth + 3) / 4 : depth)) {
      finish_direct(job, reads[slot], result, buffers + slot * slot_bytes);
      free_slots[free_count++] = slot;
    }
  }
}

/// A queued read that was short, interrupted or refused goes on with pread.
void RecordFile::finish_direct(RecordJob& job, RecordJob::Read read, std::int64_t result,
                               std::byte* blocks) const {
  if (result < 0 && result != -EAGAIN && result != -EINTR && result != -EINVAL) {
    return job.report(read.tag, static_cast<int>(-result));
  }
  complete(job, read, blocks_around(read.offset), static_cast<std::size_t>(std::max<std::int64_t>(result, 0)),
           blocks);
  // O_DIRECT may have been refused since this call began.
  if (method() == Method::evicting) evict(read.offset, std::nullopt);
}

void RecordFile::read_prefetched(RecordJob& job, std::byte* record) const {
  const bool evicting = method() == Method::evicting;
  std::array<RecordJob::Read, prefetch_depth> pending;
  std::size_t started = 0, finished = 0;
  const auto finish_oldest = [&] {
    const RecordJob::Read read = pending[finished++ % prefetch_depth];
    complete(job, read, {read.offset, record_bytes_}, 0, record);
    if (!evicting) return;
    evict(read.offset,
          finished < started ? std::optional(pending[finished % prefetch_depth].offset) : std::nullopt);
  };

  while (const auto read = job.next()) {
    if (!evicting && copy_if_cached(read->offset, record)) {
      job.deliver(read->tag, record);
      continue;
    }
    if (started - finished == prefetch_depth) finish_oldest();
    calls_->prefetch(file_.descriptor(), {read->offset, record_bytes_});
    pending[started++ % prefetch_depth] = *read;
  }
  while (finished < started) finish_oldest();
}

/// Drops the pages of a record, but for one that the next record shares and will drop in its turn.
void RecordFile::evict(std::uint64_t offset, std::optional<std::uint64_t> next_offset) const {
  static const std::uint64_t page = os::page_size();
  const std::uint64_t first = round_down(offset, page);
  std::uint64_t end = round_up(offset + record_bytes_, page);
  if (next_offset && *next_offset >= offset) end = std::min(end, round_down(*next_offset, page));
  if (end > first) calls_->evict(file_.descriptor(), {first, end - first});
}

bool RecordFile::copy_if_cached(std::uint64_t offset, std::byte* record) const {
  if (!can_test_cache_.load(std::memory_order_relaxed)) return false;
  const std::int64_t result = calls_->read_if_cached(file_.descriptor(), {offset, record_bytes_}, record);
  if (result == -EOPNOTSUPP || result == -ENOSYS || result == -EPERM || result == -EINVAL)
    can_test_cache_ = false;
  return result == static_cast<std::int64_t>(record_bytes_);
}

/// Reads `range`, of which `done` bytes are in `to` already, until it covers the record, and tells the job.
void RecordFile::complete(RecordJob& job, RecordJob::Read read, FileRange range, std::size_t done,
                          std::byte* to) const {
  const std::size_t lead = read.offset - range.offset;
  bool may_be_direct = method() != Method::cached && method() != Method::uncached;
  while (done < lead + record_bytes_) {
    const std::int64_t result =
        calls_->read(file_.descriptor(), {range.offset + done, range.size - done}, to + done);
    if (result > 0) {
      done += static_cast<std::size_t>(result);
    } else if (result == -EINVAL && std::exchange(may_be_direct, false)) {
      stop_direct();  // Some file systems accept the flag and refuse the reads.
    } else if (result != -EINTR) {
      return job.report(read.tag, result == 0 ? RecordJob::end_of_file : static_cast<int>(-result));
    }
  }
  job.deliver(read.tag, to + lead);
}

}  // namespace llmcore
