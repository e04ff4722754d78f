#include "io/scratch_space.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "io/system_call.hpp"

namespace llmcore {
namespace {

constexpr std::size_t block_size = std::size_t{64} << 10;

std::string default_directory() {
  const char* chosen = std::getenv("TMPDIR");
  return chosen && *chosen ? chosen : "/tmp";
}

Descriptor create_nameless_file(const std::string& directory) {
#ifdef O_TMPFILE
  if (Descriptor file{::open(directory.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)}) return file;
#endif
  std::string name = directory + "/.llmcore-XXXXXX";
  Descriptor file(::mkostemp(name.data(), O_CLOEXEC));
  if (!file) fail_on_file(errno, "create a temporary file in", directory);
  ::unlink(name.c_str());
  return file;
}

}  // namespace

ScratchSpace::ScratchSpace(std::uint64_t memory, std::string directory)
    : memory_(memory / block_size * block_size),
      directory_(directory.empty() ? default_directory() : std::move(directory)) {}

void ScratchSpace::append(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const std::size_t count = size_ < memory_ ? append_to_memory(bytes) : append_to_tail(bytes);
    size_ += count;
    bytes = bytes.subspan(count);
  }
}

std::size_t ScratchSpace::append_to_memory(std::span<const std::byte> bytes) {
  if (size_ / block_size == blocks_.size()) blocks_.push_back(std::make_unique<std::byte[]>(block_size));
  const std::size_t count = std::min<std::size_t>(bytes.size(), block_size - size_ % block_size);
  std::memcpy(&blocks_[size_ / block_size][size_ % block_size], bytes.data(), count);
  return count;
}

std::size_t ScratchSpace::append_to_tail(std::span<const std::byte> bytes) {
  if (tail_.size() == block_size) write_tail();
  tail_.reserve(block_size);
  bytes = bytes.first(std::min(bytes.size(), block_size - tail_.size()));
  tail_.insert(tail_.end(), bytes.begin(), bytes.end());
  return bytes.size();
}

void ScratchSpace::write_tail() {
  if (!file_) file_ = create_nameless_file(directory_);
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
    const std::size_t count = std::min<std::size_t>(out.size(), block_size - offset % block_size);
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
