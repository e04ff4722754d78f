#include "io/system/output_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <filesystem>
#include <utility>

#include "base/error.hpp"
#include "io/system/system_call.hpp"

namespace llmcore {
namespace {

constexpr std::size_t gathered_bytes = std::size_t{1} << 16;

/// The name of the latest temporary file, where a signal handler can read it without a lock.
std::atomic<const char*> unfinished;

/// Follows links even to a file that does not exist yet.
std::filesystem::path follow_links(std::filesystem::path path) {
  while (std::filesystem::is_symlink(path)) path = path.parent_path() / std::filesystem::read_symlink(path);
  return path;
}

std::filesystem::path folder_of(const std::string& path) {
  return std::filesystem::path(path).replace_filename(".");
}

/// Linux's path to an open file, through which one without a name can be given one.
std::string link_to(const Descriptor& file) { return formatted("/proc/self/fd/{}", file.get()); }

/// Nothing where the system or the file system has no such files.
Descriptor create_nameless([[maybe_unused]] const std::filesystem::path& folder) {
#ifdef O_TMPFILE
  Descriptor file(::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666));
  if (file && ::access(link_to(file).c_str(), F_OK) == 0) return file;
#endif
  return {};
}

/// The open descriptor that `path` stands for. Whoever opened it chose the file and the position in it.
std::optional<int> descriptor_named(std::string_view path) {
  if (path == "-" || path == "/dev/stdout") return STDOUT_FILENO;
  if (path == "/dev/stderr") return STDERR_FILENO;
  const char* const end = path.data() + path.size();
  for (const std::string_view folder : {"/dev/fd/", "/proc/self/fd/"}) {
    if (!path.starts_with(folder)) continue;
    int number = -1;
    if (std::from_chars(path.data() + folder.size(), end, number).ptr == end) return number;
  }
  return std::nullopt;
}

}  // namespace

OutputFile::OutputFile(const std::string& path) : name_(path == "-" ? "standard output" : path) {
  if (path.empty() || path.find('\0') != std::string::npos) fail_on_file(EINVAL, "write", name_);
  struct stat existing {};
  const bool exists = ::stat(path.c_str(), &existing) == 0;
  if (const std::optional<int> number = descriptor_named(path)) {
    descriptor_ = Descriptor(::fcntl(*number, F_DUPFD_CLOEXEC, 0));
  } else if (exists && !S_ISREG(existing.st_mode)) {
    descriptor_ = Descriptor(retry_interrupted([&] { return ::open(path.c_str(), O_WRONLY | O_CLOEXEC); }));
  } else if (exists ? ::access(path.c_str(), W_OK) == 0 : errno == ENOENT) {
    destination_ = follow_links(path);
    descriptor_ = create_nameless(folder_of(destination_));
    if (exists) permissions_ = existing.st_mode & 0777;
    // A file with a name waits for its first bytes, which may be long in coming.
    if (!descriptor_ && ::access(folder_of(destination_).c_str(), W_OK) == 0) return;
  }
  if (!descriptor_) fail_on_file(errno, "write", name_);
}

OutputFile::~OutputFile() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
  forget_temporary();
}

/// Gives a hidden name to the nameless file, or else to a new one. A signal handler knows it before the file
/// has it.
void OutputFile::name_temporary() {
  const std::string nameless = descriptor_ ? link_to(descriptor_) : "";
  for (unsigned attempt = 0;; ++attempt) {
    temporary_ = folder_of(destination_) / formatted(".llmcore-{}-{}.partial", ::getpid(), attempt);
    const char* const name = unfinished = temporary_.c_str();
    if (nameless.empty())
      descriptor_ = Descriptor(::open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (nameless.empty() ? bool{descriptor_}
                         : ::linkat(AT_FDCWD, nameless.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0)
      return;
    forget_temporary();
    if (errno != EEXIST) fail_on_file(errno, "write", name_);
  }
}

void OutputFile::forget_temporary() noexcept {
  const char* name = temporary_.c_str();
  unfinished.compare_exchange_strong(name, nullptr);
  temporary_.clear();
}

void OutputFile::write(std::span<const std::byte> bytes) {
  if (pending_.size() + bytes.size() <= gathered_bytes) {
    pending_ += as_text(bytes);
    return;
  }
  write_through(bytes_of(pending_));
  pending_.clear();
  write_through(bytes);
}

void OutputFile::write(std::string_view text) { write(bytes_of(text)); }

void OutputFile::write_through(std::span<const std::byte> bytes) {
  if (!descriptor_) name_temporary();
  // Some file systems have no permissions to keep, so a refusal is no failure.
  if (const auto permissions = std::exchange(permissions_, std::nullopt))
    ::fchmod(descriptor_.get(), *permissions);
  if (const int error_number = write_all(descriptor_.get(), bytes))
    fail_on_file(error_number, "write", name_);
}

void OutputFile::commit(const std::function<void()>& last_step) {
  write_through(bytes_of(pending_));
  pending_.clear();
  const bool is_direct = destination_.empty();
  if (!is_direct && retry_interrupted([&] { return ::fsync(descriptor_.get()); }) != 0)
    fail_on_file(errno, "write", name_);
  if (last_step) last_step();
  if (is_direct) return;
  // A link cannot replace a file, so a nameless one takes a temporary name first.
  if (temporary_.empty()) name_temporary();
  if (::close(descriptor_.release()) != 0 || std::rename(temporary_.c_str(), destination_.c_str()) != 0)
    fail_on_file(errno, "write", name_);
  forget_temporary();
}

void remove_unfinished_output() noexcept {
  if (const char* path = unfinished.load()) ::unlink(path);
}

}  // namespace llmcore
