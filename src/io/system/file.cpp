#include "io/system/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/error.hpp"
#include "io/system/system_call.hpp"

namespace llmcore {
namespace {

Descriptor open_for_reading(const std::string& path, int flags) {
  if (path.find('\0') != std::string::npos) fail_on_file(EINVAL, "open", path);
  Descriptor file(retry_interrupted([&] { return ::open(path.c_str(), O_RDONLY | O_CLOEXEC | flags); }));
  if (!file) fail_on_file(errno, "open", path);
  return file;
}

Descriptor duplicate(int descriptor, const std::string& name) {
  Descriptor copy(::fcntl(descriptor, F_DUPFD_CLOEXEC, 0));
  if (!copy) fail_on_file(errno, "open", name);
  return copy;
}

/// The size of a regular file; nothing for a pipe or a device.
std::optional<std::uint64_t> regular_size(const Descriptor& file, const std::string& name) {
  struct stat status {};
  if (::fstat(file.get(), &status) != 0) fail_on_file(errno, "open", name);
  if (S_ISDIR(status.st_mode)) fail_on_file(EISDIR, "open", name);
  if (!S_ISREG(status.st_mode)) return std::nullopt;
  return status.st_size;
}

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

// Without O_NONBLOCK, opening a pipe would wait for a writer before it could be refused.
InputFile::InputFile(const std::string& path) : InputFile(open_for_reading(path, O_NONBLOCK), path) {
  if (::fcntl(descriptor(), F_SETFL, 0) != 0) fail_on_file(errno, "open", path_);
}

InputFile::InputFile(Descriptor descriptor, std::string name)
    : path_(std::move(name)), descriptor_(std::move(descriptor)) {
  const auto size = regular_size(descriptor_, path_);
  if (!size)
    fail(ErrorCode::invalid_argument, "{} is a pipe or a device; expected a regular file", quoted(path_));
  size_ = *size;
}

void InputFile::read_at(std::uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = retry_interrupted([&] {
      return ::pread(descriptor(), out.data(), std::min(out.size(), max_transfer),
                     static_cast<off_t>(offset));
    });
    if (count < 0) fail_on_file(errno, "read", path_);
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
  const void* start = ::mmap(nullptr, file.size(), PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (start == MAP_FAILED) fail_on_file(errno, "map", file.path());
  bytes_ = {static_cast<const std::byte*>(start), file.size()};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) ::munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

InputStream::InputStream(const std::string& path)
    : name_(input_name(path)),
      descriptor_(path == "-" ? duplicate(STDIN_FILENO, name_) : open_for_reading(path, 0)),
      size_(regular_size(descriptor_, name_)) {}

std::size_t InputStream::read_some(std::span<std::byte> out) {
  const ssize_t count = retry_until_ready(descriptor_.get(), POLLIN, [&] {
    return ::read(descriptor_.get(), out.data(), std::min(out.size(), max_transfer));
  });
  if (count < 0) fail_on_file(errno, "read", name_);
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
  if (!size_ || ::lseek(descriptor_.get(), 0, SEEK_CUR) != 0) return std::nullopt;
  return InputFile(duplicate(descriptor_.get(), name_), name_);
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
    const ssize_t count = retry_until_ready(descriptor, POLLOUT, [&] {
      return ::write(descriptor, bytes.data(), std::min(bytes.size(), max_transfer));
    });
    if (count < 0) return errno;
    bytes = bytes.subspan(count);
  }
  return 0;
}

bool is_same_file(const std::string& a, const std::string& b) {
  struct stat first {};
  struct stat second {};
  return ::stat(a.c_str(), &first) == 0 && ::stat(b.c_str(), &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

}  // namespace llmcore
