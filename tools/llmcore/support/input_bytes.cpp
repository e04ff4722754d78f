#include "support/input_bytes.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "io/system/output_file.hpp"
#include "io/system/scratch_space.hpp"
#include "support/console.hpp"

namespace llmcore::cli {
namespace {

constexpr std::size_t identifying_bytes = 64;
constexpr std::uint64_t max_piped_bytes = std::uint64_t{16} << 30;
constexpr std::size_t held_piped_bytes = std::size_t{8} << 20;

/// Copies `start` and the rest of `stream` to a temporary file.
InputFile spool(std::vector<std::byte> start, InputStream& stream) {
  Descriptor file = create_scratch_file();
  OutputFile copy(file.path());
  std::span<std::byte> piece = start;
  for (std::uint64_t size = 0; !piece.empty(); piece = piece.first(stream.read(piece))) {
    size += piece.size();
    if (size > max_piped_bytes)
      fail(ErrorCode::limit_exceeded, "over the limit of {}", size_text(max_piped_bytes));
    copy.write(piece);
  }
  copy.commit();
  return {std::move(file), stream.name()};
}

}  // namespace

InputBytes::InputBytes(const std::string& path, void (*check)(std::span<const std::byte>)) {
  InputStream stream(path);
  name_ = stream.name();
  file_ = stream.as_file();
  can_be_reopened_ = file_ && path != "-";
  if (!file_) {
    held_.resize(held_piped_bytes);
    held_.resize(stream.read(held_));
  }
  start_.resize(std::min<std::uint64_t>(identifying_bytes, size()));
  read(0, start_);
  within(name_, [&] { check(start_); });
  if (held_.size() < held_piped_bytes) return;
  within(formatted("copying {} to a temporary file", name_),
         [&] { file_ = spool(std::move(held_), stream); });
}

void InputBytes::read(std::uint64_t offset, std::span<std::byte> out) const {
  if (file_) return file_->read_at(offset, out);
  std::copy_n(held_.data() + offset, out.size(), out.data());
}

std::span<const std::byte> InputBytes::map() {
  if (!file_) return held_;
  if (mapping_.bytes().empty()) mapping_ = MappedFile(*file_);
  return mapping_.bytes();
}

}  // namespace llmcore::cli
