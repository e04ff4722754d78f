#include "io/system/scratch_space.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <new>

#include "io/system/os.hpp"

namespace llmcore {
namespace {

constexpr std::size_t block_size = std::size_t{4} << 20;
constexpr std::size_t tail_size = std::size_t{64} << 10;

std::string default_directory() {
  const std::string chosen = os::environment_variable("TMPDIR").value_or("");
  return chosen.empty() ? os::temporary_folder() : chosen;
}

}  // namespace

Descriptor create_scratch_file(std::string directory) {
  if (directory.empty()) directory = default_directory();
  Descriptor file = os::create_scratch(directory);
  if (!file) os::fail_on_file(file.error(), "create a temporary file in", directory);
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

void ScratchSpace::Unmap::operator()(std::byte* start) const noexcept { os::free_pages({start, size}); }

void ScratchSpace::add_block() {
  const std::size_t size = std::min<std::uint64_t>(block_size, memory_ - size_);
  Block block(os::allocate_pages(size), Unmap{size});
  if (!block) throw std::bad_alloc();
  // Saves most page faults. The first block does without, so that a small space stays small.
  if (!blocks_.empty()) os::prefer_huge_pages({block.get(), size});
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
  if (const int error = write_all_at(file_.get(), size_ - memory_ - tail_.size(), tail_))
    os::fail_on_file(error, "write a temporary file in", directory_);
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
  const std::size_t wanted = std::min<std::uint64_t>(out.size(), tail_start - offset);
  const std::int64_t count = os::read_at(file_.get(), offset - memory_, out.first(wanted));
  if (count <= 0)
    os::fail_on_file(count < 0 ? static_cast<int>(-count) : EIO, "read a temporary file in", directory_);
  return static_cast<std::size_t>(count);
}

void ScratchSpace::truncate(std::uint64_t size) noexcept {
  if (size >= size_) return;
  tail_.resize(tail_.size() - std::min<std::uint64_t>(tail_.size(), size_ - size));
  size_ = size;
}

}  // namespace llmcore
