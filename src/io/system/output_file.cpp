#include "io/system/output_file.hpp"

#include <atomic>
#include <cerrno>
#include <utility>

#include "base/error.hpp"
#include "io/system/path.hpp"

namespace llmcore {
namespace {

constexpr std::size_t gathered_bytes = std::size_t{1} << 16;

/// The name of the latest temporary file, where a signal handler can read it without a lock.
std::atomic<const char*> unfinished;

}  // namespace

OutputFile::OutputFile(const std::string& path) : name_(path == "-" ? "standard output" : path) {
  const auto check = [&](int error) {
    if (error != 0) os::fail_on_file(error, "write", name_);
  };
  if (path.empty() || path.find('\0') != std::string::npos) check(EINVAL);
  const os::Status existing = os::status_of(path);
  // Whoever opened such a descriptor chose the file and the position in it.
  const std::optional<int> number = os::descriptor_named(path == "-" ? "/dev/stdout" : path);
  if (number || existing.kind == os::Status::Kind::other) {
    descriptor_ = number ? os::duplicate(*number) : os::open_device(path);
    check(descriptor_.error());
    return;
  }
  if (existing.kind == os::Status::Kind::folder) check(EISDIR);
  if (os::errno_of(existing.error) != ENOENT)
    check(existing.error != 0 ? existing.error : os::check_writable(path));
  destination_ = os::follow_links(path);
  const std::string folder = path_beside(destination_, ".");
  descriptor_ = os::create_nameless(folder, destination_);
  // A file with a name waits for its first bytes, which may be long in coming.
  if (!descriptor_) check(os::check_writable(folder));
}

OutputFile::~OutputFile() {
  if (!temporary_.empty()) os::remove_file(temporary_.c_str());
  forget_temporary();
}

/// Gives a hidden name to the nameless file, or else to a new one. A signal handler knows it before the file
/// has it.
void OutputFile::name_temporary() {
  static std::atomic<unsigned> count = 0;
  const bool is_nameless{descriptor_};
  for (;;) {
    temporary_ = path_beside(destination_, formatted(".llmcore-{}-{}.partial", os::process_id(), count++));
    unfinished = temporary_.c_str();
    if (!is_nameless) descriptor_ = os::create_temporary(temporary_, destination_);
    const int error = is_nameless ? os::name_nameless(descriptor_.get(), temporary_) : descriptor_.error();
    if (error == 0) return;
    forget_temporary();
    if (os::errno_of(error) != EEXIST) os::fail_on_file(error, "write", name_);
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
  if (const int error = write_all(descriptor_.get(), bytes)) os::fail_on_file(error, "write", name_);
}

void OutputFile::commit(const std::function<void()>& last_step) {
  write_through(bytes_of(pending_));
  pending_.clear();
  const bool is_direct = destination_.empty();
  if (const int error = is_direct ? 0 : os::make_durable(descriptor_.get()))
    os::fail_on_file(error, "write", name_);
  if (last_step) last_step();
  if (is_direct) return;
  // A link cannot replace a file, so a nameless one takes a temporary name first.
  if (temporary_.empty()) name_temporary();
  if (const int error = os::put_in_place(std::move(descriptor_), temporary_, destination_))
    os::fail_on_file(error, "write", name_);
  forget_temporary();
}

void remove_unfinished_output() noexcept {
  if (const char* path = unfinished.load()) os::remove_file(path);
}

}  // namespace llmcore
