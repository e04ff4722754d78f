#include "io/system/scratch_space.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <new>

#include "io/system/system_call.hpp"

namespace llmcore {
namespace {

constexpr std::size_t block_size = std::size_t{4} << 20;
constexpr std::size_t tail_size = std::size_t{64} << 10;

std::string default_directory() {
  const char* chosen = std::getenv("TMPDIR");
  return chosen && *chosen ? chosen : "/tmp";
}

}  // namespace

Descriptor create_scratch_file(std::string directory) {
  if (directory.empty()) directory = default_directory();
#ifdef O_TMPFILE
  if (Descriptor file{::open(directory.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)}) return file;
#endif
  std::string name = directory + "/.llmcore-XXXXXX";
  Descriptor file(::mkostemp(name.data(), O_CLOEXEC));
  if (!file) fail_on_file(errno, "create a temporary file in", directory);
  ::unlink(name.c_str());
  return file;
}

ScratchSpace::ScratchSpace(std::uint64_t memory, std::string directory)
    : memory_(memory), directory_(directory.empty() ? default_directory() : std::move(directory)) {}

void ScratchSpace::append(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const std::size_t count = size_ < memory_ ? append_to_memory(bytes) : append_to_tail(bytes);
    size_ += count;
    bytes = bytes.subspan(count);
  }
}

void ScratchSpace::Unmap::operator()(std::byte* start) const noexcept { ::munmap(start, size); }

/// Mapped rather than allocated, so that the memory is back with the system as soon as it is freed.
void ScratchSpace::add_block() {
  const std::size_t size = std::min<std::uint64_t>(block_size, memory_ - size_);
  void* start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  Block block(static_cast<std::byte*>(start), Unmap{size});
#ifdef MADV_HUGEPAGE
  // Saves most page faults. The first block does without, so that a small space stays small.
  if (!blocks_.empty()) ::madvise(start, size, MADV_HUGEPAGE);
#endif
  blocks_.push_back(std::move(block));
}

std::size_t ScratchSpace::append_to_memory(std::span<const std::byte> bytes) {
  if (size_ / block_size == blocks_.size()) add_block();
  const std::size_t count =
      std::min<std::uint64_t>({bytes.size(), block_size - size_ % block_size, memory_ - size_});
  std::memcpy(&blocks_[size_ / block_size][size_ % block_size], bytes.data(), count);
  return count;
}

std::size_t ScratchSpace::append_to_tail(std::span<const std::byte> bytes) {
  if (tail_.size() == tail_size) write_tail();
  tail_.reserve(tail_size);
  bytes = bytes.first(std::min(bytes.size(), tail_size - tail_.size()));
  tail_.insert(tail_.end(), bytes.begin(), bytes.end());
  return bytes.size();
}

void ScratchSpace::write_tail() {
  if (!file_) file_ = create_scratch_file(directory_);
  for (std::span rest(tail_); !rest.empty();) {
    const auto offset = static_cast<off_t>(size_ - memory_ - rest.size());
    const ssize_t count =
        retry_interrupted([&] { return ::pwrite(file_.get(), rest.data(), rest.size(), offset); });
    if (count < 0) fail_on_file(errno, "write a temporary file in", directory_);
    rest = rest.subspan(static_cast<std::size_t>(count));
  }
  tail_.clear();
}

void ScratchSpace::read_at(std::uint64_t offset, std::span<std::byte> out) const {
  for (std::size_t done = 0; done < out.size();) done += read_some(offset + done, out.subspan(done));
}

std::size_t ScratchSpace::read_some(std::uint64_t offset, std::span<std::byte> out) const {
  const std::uint64_t tail_start = size_ - tail_.size();
  if (offset < memory_) {
    const std::size_t count =
        std::min<std::uint64_t>({out.size(), block_size - offset % block_size, memory_ - offset});
    std::memcpy(out.data(), &blocks_[offset / block_size][offset % block_size], count);
    return count;
  }
  if (offset >= tail_start) {
    std::memcpy(out.data(), &tail_[offset - tail_start], out.size());
    return out.size();
  }
  const std::size_t wanted = std::min<std::uint64_t>({out.size(), tail_start - offset, max_transfer});
  const ssize_t count = retry_interrupted(
      [&] { return ::pread(file_.get(), out.data(), wanted, static_cast<off_t>(offset - memory_)); });
  if (count <= 0) fail_on_file(count < 0 ? errno : EIO, "read a temporary file in", directory_);
  return static_cast<std::size_t>(count);
}

void ScratchSpace::truncate(std::uint64_t size) noexcept {
  if (size >= size_) return;
  tail_.resize(tail_.size() - std::min<std::uint64_t>(tail_.size(), size_ - size));
  size_ = size;
}

}  // namespace llmcore
