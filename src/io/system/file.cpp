#include "io/system/file.hpp"

#include <cerrno>

#include "base/error.hpp"

namespace llmcore {
namespace {

Descriptor opened(Descriptor file, const std::string& name) {
  if (!file) os::fail_on_file(file.error(), "open", name);
  return file;
}

Descriptor open_with(Descriptor (&open)(const std::string&), const std::string& path) {
  return opened(path.find('\0') == std::string::npos ? open(path) : Descriptor(-EINVAL), path);
}

/// The size of a regular file; nothing for a pipe or a device.
std::optional<std::uint64_t> regular_size(const Descriptor& file, const std::string& name) {
  const os::Status status = os::status_of(file.get());
  if (status.error != 0) os::fail_on_file(status.error, "open", name);
  if (status.kind == os::Status::Kind::folder) os::fail_on_file(EISDIR, "open", name);
  if (status.kind != os::Status::Kind::file) return std::nullopt;
  return status.size;
}

}  // namespace

InputFile::InputFile(const std::string& path) : InputFile(open_with(os::open_for_offsets, path), path) {}

InputFile::InputFile(Descriptor descriptor, std::string name)
    : path_(std::move(name)), descriptor_(std::move(descriptor)) {
  const auto size = regular_size(descriptor_, path_);
  if (!size)
    fail(ErrorCode::invalid_argument, "{} is a pipe or a device; expected a regular file", quoted(path_));
  size_ = *size;
}

void InputFile::read_at(std::uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const std::int64_t count = os::read_at(descriptor(), offset, out);
    if (count < 0) os::fail_on_file(static_cast<int>(-count), "read", path_);
    if (count == 0) {
      fail(ErrorCode::invalid_data, "{} is truncated: expected {} bytes at offset {}", quoted(path_),
           out.size(), offset);
    }
    offset += count;
    out = out.subspan(count);
  }
}

MappedFile::MappedFile(const InputFile& file) {
  if (file.size() == 0) return;
  if (const int error = os::map(file.descriptor(), file.size(), bytes_))
    os::fail_on_file(error, "map", file.path());
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) os::unmap(bytes_);
}

InputStream::InputStream(const std::string& path)
    : name_(input_name(path)),
      descriptor_(path == "-" ? opened(os::duplicate(os::descriptor_of(os::Stream::input)), name_)
                              : open_with(os::open_stream, path)),
      size_(regular_size(descriptor_, name_)) {}

std::size_t InputStream::read_some(std::span<std::byte> out) {
  const std::int64_t count = os::read(descriptor_.get(), out);
  if (count < 0) os::fail_on_file(static_cast<int>(-count), "read", name_);
  return count;
}

std::size_t InputStream::read(std::span<std::byte> out) {
  std::size_t filled = 0;
  while (filled < out.size()) {
    const std::size_t count = read_some(out.subspan(filled));
    if (count == 0) break;
    filled += count;
  }
  return filled;
}

std::string InputStream::read_all(std::uint64_t limit) {
  const auto check = [&](std::uint64_t size) {
    if (size > limit)
      fail(ErrorCode::limit_exceeded, "{} is over the limit of {} bytes", quoted(name_), limit);
  };
  check(size_.value_or(0));
  std::string contents;
  contents.reserve(size_.value_or(0));
  std::string piece(std::size_t{1} << 16, '\0');
  while (const std::size_t count = read_some(std::as_writable_bytes(std::span(piece)))) {
    check(contents.size() + count);
    contents.append(piece, 0, count);
  }
  return contents;
}

std::optional<InputFile> InputStream::as_file() const {
  if (!size_ || !os::is_at_start(descriptor_.get())) return std::nullopt;
  return InputFile(opened(os::duplicate(descriptor_.get()), name_), name_);
}

std::string read_file(const std::string& path, std::uint64_t limit) {
  return InputStream(path).read_all(limit);
}

std::string read_text_file(const std::string& path, std::uint64_t limit) {
  InputStream stream(path);
  std::string contents = stream.read_all(limit);
  return within(stream.name(), [&] { return decode_text_file(std::move(contents)); });
}

int write_all(int descriptor, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const std::int64_t count = os::write(descriptor, bytes);
    if (count < 0) return static_cast<int>(-count);
    bytes = bytes.subspan(count);
  }
  return 0;
}

int write_all_at(int descriptor, std::uint64_t offset, std::span<const std::byte> bytes) {
  for (std::size_t done = 0; done < bytes.size();) {
    const std::int64_t count = os::write_at(descriptor, offset + done, bytes.subspan(done));
    if (count < 0) return static_cast<int>(-count);
    done += count;
  }
  return 0;
}

}  // namespace llmcore
