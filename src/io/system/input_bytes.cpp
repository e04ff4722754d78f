#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "io/file_kind.hpp"
#include "io/system/file.hpp"
#include "io/system/scratch_space.hpp"

namespace llmcore {
namespace {

constexpr std::uint64_t max_piped_bytes = std::uint64_t{16} << 30;
constexpr std::size_t held_piped_bytes = std::size_t{8} << 20;

/// Copies `start` and the rest of `stream` to a temporary file.
InputFile spool(std::vector<std::byte> start, InputStream& stream) {
  Descriptor file = create_scratch_file();
  std::span<std::byte> piece = start;
  for (std::uint64_t size = 0; !piece.empty(); piece = piece.first(stream.read(piece))) {
    if (size + piece.size() > max_piped_bytes)
      fail(ErrorCode::limit_exceeded, "over the limit of {} GiB", max_piped_bytes >> 30);
    if (const int error = write_all_at(file.get(), size, piece)) os::fail(error, "cannot write");
    size += piece.size();
  }
  return {std::move(file), stream.name()};
}

}  // namespace

InputBytes::InputBytes(InputFile file) : name_(file.path()), can_be_reopened_(true), file_(std::move(file)) {}

InputBytes::InputBytes(std::span<const std::byte> bytes, std::string name)
    : name_(std::move(name)), memory_(bytes) {}

InputBytes::InputBytes(const std::string& path,
                       const std::function<void(std::span<const std::byte>)>& check) {
  InputStream stream(path);
  name_ = stream.name();
  file_ = stream.as_file();
  can_be_reopened_ = file_ && path != "-";
  if (!file_) {
    piped_.resize(held_piped_bytes);
    piped_.resize(stream.read(piped_));
    memory_ = piped_;
  }
  within_file(name_, [&] { check(start()); });
  if (piped_.size() < held_piped_bytes) return;
  within(formatted("copying {} to a temporary file", name_),
         [&] { file_ = spool(std::move(piped_), stream); });
}

std::vector<std::byte> InputBytes::start() const {
  std::vector<std::byte> bytes(std::min<std::uint64_t>(identifying_bytes, size()));
  read(0, bytes);
  return bytes;
}

void InputBytes::read(std::uint64_t offset, std::span<std::byte> out) const {
  if (file_) return file_->read_at(offset, out);
  std::copy_n(memory_.data() + offset, out.size(), out.data());
}

std::span<const std::byte> InputBytes::map() const {
  if (!file_) return memory_;
  const std::lock_guard lock(mapping_mutex_);
  if (mapping_.bytes().empty()) mapping_ = MappedFile(*file_);
  return mapping_.bytes();
}

void InputBytes::require_within(std::string_view name, std::uint64_t size, std::uint64_t offset,
                                std::size_t count) {
  if (offset <= size && count <= size - offset) return;
  fail(ErrorCode::invalid_argument, "tensor {} has {} bytes, too few to read {} from offset {}", quoted(name),
       size, count, offset);
}

}  // namespace llmcore
