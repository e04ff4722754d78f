// The system calls of Linux and macOS.

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "io/system/os.hpp"

#if defined(__linux__)
#include <linux/aio_abi.h>
#include <linux/magic.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#else
#include <sys/sysctl.h>
#endif

namespace llmcore {
namespace {

/// The most that one read or write asks for: macOS refuses more than 2 GiB.
constexpr std::size_t max_transfer = std::size_t{1} << 30;

std::int64_t result_or_errno(std::int64_t result) { return result < 0 ? -errno : result; }

int zero_or_errno(int result) { return result < 0 ? errno : 0; }

Descriptor descriptor_or_errno(int result) { return Descriptor(result < 0 ? -errno : result); }

off_t offset_of(FileRange range) { return static_cast<off_t>(range.offset); }

/// Repeats a system call that a signal interrupted.
template <typename Call>
auto retry_interrupted(const Call& call) {
  for (;;) {
    const auto result = call();
    if (result != -1 || errno != EINTR) return result;
  }
}

/// The same for a read or a write, which on a non-blocking descriptor also waits for poll's `event`.
template <typename Call>
auto retry_until_ready(int descriptor, short event, const Call& call) {
  for (;;) {
    const auto result = retry_interrupted(call);
    if (result != -1 || errno != EAGAIN) return result;
    pollfd wanted{.fd = descriptor, .events = event, .revents = 0};
    if (::poll(&wanted, 1, -1) < 0 && errno != EINTR) return result;
  }
}

Descriptor open_file(const std::string& path, int flags, mode_t mode = 0) {
  return descriptor_or_errno(
      retry_interrupted([&] { return ::open(path.c_str(), flags | O_CLOEXEC, mode); }));
}

os::Status status_from(int result, const struct stat& status) {
  using Kind = os::Status::Kind;
  if (result != 0) return {.error = errno};
  return {.kind = S_ISREG(status.st_mode)   ? Kind::file
                  : S_ISDIR(status.st_mode) ? Kind::folder
                                            : Kind::other,
          .size = static_cast<std::uint64_t>(status.st_size),
          .identity = {status.st_dev, status.st_ino}};
}

/// Some file systems have no permissions to keep, so a refusal is no failure.
Descriptor with_permissions_of(const std::string& path, Descriptor file) {
  struct stat status {};
  if (file && ::stat(path.c_str(), &status) == 0) ::fchmod(file.get(), status.st_mode & 0777);
  return file;
}

/// Linux's path to an open file, through which one without a name can be given one.
std::string link_to(int descriptor) { return formatted("/proc/self/fd/{}", descriptor); }

}  // namespace

namespace os {

int errno_of(int error) { return error; }

std::string reason_for(int error) { return std::generic_category().message(error); }

Status status_of(const std::string& path) {
  struct stat status {};
  return status_from(::stat(path.c_str(), &status), status);
}

Status status_of(int descriptor) {
  struct stat status {};
  return status_from(::fstat(descriptor, &status), status);
}

bool is_link(const std::string& path) {
  struct stat status {};
  return ::lstat(path.c_str(), &status) == 0 && S_ISLNK(status.st_mode);
}

std::string follow_links(const std::string& path) {
  std::filesystem::path target = path;
  while (is_link(target)) target = target.parent_path() / std::filesystem::read_symlink(target);
  return target;
}

std::string absolute_path(const std::string& path) { return std::filesystem::absolute(path); }

int check_writable(const std::string& path) { return zero_or_errno(::access(path.c_str(), W_OK)); }

int create_folder(const std::string& path) { return zero_or_errno(::mkdir(path.c_str(), 0777)); }

void remove_file(const char* path) noexcept { ::unlink(path); }

int descriptor_of(Stream stream) { return static_cast<int>(stream); }

std::optional<int> descriptor_named(std::string_view path) {
  if (path == "/dev/stdout") return STDOUT_FILENO;
  if (path == "/dev/stderr") return STDERR_FILENO;
  const char* const end = path.data() + path.size();
  for (const std::string_view folder : {"/dev/fd/", "/proc/self/fd/"}) {
    if (!path.starts_with(folder)) continue;
    int number = -1;
    if (std::from_chars(path.data() + folder.size(), end, number).ptr == end) return number;
  }
  return std::nullopt;
}

Descriptor duplicate(int descriptor) { return descriptor_or_errno(::fcntl(descriptor, F_DUPFD_CLOEXEC, 0)); }

int close(int descriptor) noexcept { return zero_or_errno(::close(descriptor)); }

Descriptor open_for_offsets(const std::string& path) {
  Descriptor file = open_file(path, O_RDONLY | O_NONBLOCK);
  if (file && ::fcntl(file.get(), F_SETFL, 0) != 0) return Descriptor(-errno);
  return file;
}

Descriptor open_stream(const std::string& path) { return open_file(path, O_RDONLY); }

Descriptor open_device(const std::string& path) { return open_file(path, O_WRONLY); }

Descriptor create_scratch(const std::string& folder) {
#ifdef O_TMPFILE
  if (Descriptor file = open_file(folder, O_TMPFILE | O_RDWR, 0600)) return file;
#endif
  std::string name = folder + "/.llmcore-XXXXXX";
  Descriptor file = descriptor_or_errno(::mkostemp(name.data(), O_CLOEXEC));
  if (file) ::unlink(name.c_str());
  return file;
}

Descriptor create_nameless([[maybe_unused]] const std::string& folder,
                           [[maybe_unused]] const std::string& destination) {
#ifdef O_TMPFILE
  Descriptor file = open_file(folder, O_TMPFILE | O_WRONLY, 0666);
  if (file && ::access(link_to(file.get()).c_str(), F_OK) == 0)
    return with_permissions_of(destination, std::move(file));
#endif
  return Descriptor(-EOPNOTSUPP);
}

int name_nameless(int descriptor, const std::string& path) {
  const std::string link = link_to(descriptor);
  return zero_or_errno(::linkat(AT_FDCWD, link.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW));
}

Descriptor create_temporary(const std::string& path, const std::string& destination) {
  return with_permissions_of(destination, open_file(path, O_WRONLY | O_CREAT | O_EXCL, 0666));
}

int put_in_place(Descriptor file, const std::string& path, const std::string& destination) {
  if (const int error = close(file.release())) return error;
  return zero_or_errno(std::rename(path.c_str(), destination.c_str()));
}

std::int64_t read(int descriptor, std::span<std::byte> out) {
  return result_or_errno(retry_until_ready(descriptor, POLLIN, [&] {
    return ::read(descriptor, out.data(), std::min(out.size(), max_transfer));
  }));
}

std::int64_t write(int descriptor, std::span<const std::byte> bytes) {
  return result_or_errno(retry_until_ready(descriptor, POLLOUT, [&] {
    return ::write(descriptor, bytes.data(), std::min(bytes.size(), max_transfer));
  }));
}

std::int64_t read_at(int descriptor, std::uint64_t offset, std::span<std::byte> out) {
  return result_or_errno(retry_interrupted([&] {
    return ::pread(descriptor, out.data(), std::min(out.size(), max_transfer), static_cast<off_t>(offset));
  }));
}

std::int64_t write_at(int descriptor, std::uint64_t offset, std::span<const std::byte> bytes) {
  return result_or_errno(retry_interrupted([&] {
    return ::pwrite(descriptor, bytes.data(), std::min(bytes.size(), max_transfer),
                    static_cast<off_t>(offset));
  }));
}

bool is_at_start(int descriptor) { return ::lseek(descriptor, 0, SEEK_CUR) == 0; }

int make_durable(int descriptor) {
  return zero_or_errno(retry_interrupted([&] { return ::fsync(descriptor); }));
}

std::size_t page_size() { return static_cast<std::size_t>(::sysconf(_SC_PAGESIZE)); }

int map(int descriptor, std::size_t size, std::span<const std::byte>& bytes) {
  const void* const start = ::mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0);
  if (start == MAP_FAILED) return errno;
  bytes = {static_cast<const std::byte*>(start), size};
  return 0;
}

void unmap(std::span<const std::byte> bytes) noexcept {
  ::munmap(const_cast<std::byte*>(bytes.data()), bytes.size());
}

std::byte* allocate_pages(std::size_t size) {
  void* const start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return start == MAP_FAILED ? nullptr : static_cast<std::byte*>(start);
}

void free_pages(std::span<std::byte> pages) noexcept { unmap(pages); }

void prefer_huge_pages([[maybe_unused]] std::span<std::byte> pages) {
#ifdef MADV_HUGEPAGE
  ::madvise(pages.data(), pages.size(), MADV_HUGEPAGE);
#endif
}

std::uint64_t process_id() { return static_cast<std::uint64_t>(::getpid()); }

std::optional<std::string> environment_variable(const char* name) {
  const char* const value = std::getenv(name);
  return value ? std::optional<std::string>(value) : std::nullopt;
}

std::string temporary_folder() { return "/tmp"; }

Library load_library(const char* name, bool lazy) {
  void* const handle = ::dlopen(name, (lazy ? RTLD_LAZY : RTLD_NOW) | RTLD_LOCAL);
  return {handle, handle ? "" : ::dlerror()};
}

void* find_symbol(const Library& library, const char* name) { return ::dlsym(library.handle, name); }

bool enables_avx512_on_demand() {
#if defined(__linux__)
  return false;
#else
  int present = 0;
  std::size_t size = sizeof present;
  return ::sysctlbyname("hw.optional.avx512f", &present, &size, nullptr, 0) == 0 && present != 0;
#endif
}

bool has_arm_dot_product() {
#if !defined(__aarch64__)
  return false;
#elif defined(__linux__)
  return (::getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return true;  // Every Mac with Apple silicon has the extension, though macOS 11 cannot be asked for it.
#endif
}

}  // namespace os

std::int64_t RecordCalls::read(int descriptor, FileRange range, std::byte* to) const {
  return result_or_errno(pread(descriptor, to, range.size, offset_of(range)));
}

#if defined(__linux__)

namespace {

/// Linux AIO. Unlike io_uring, it is allowed in containers by default and never starts threads.
class AioQueue final : public DirectQueue {
 public:
  explicit AioQueue(int descriptor) : descriptor_(descriptor) { syscall(SYS_io_setup, max_depth, &context_); }
  AioQueue(const AioQueue&) = delete;
  AioQueue& operator=(const AioQueue&) = delete;
  ~AioQueue() override { close(); }

  bool is_open() const { return context_ != 0; }

  void add(std::size_t slot, FileRange range, std::byte* to) override {
    iocb& request = requests_[slot];
    request = {};
    request.aio_data = slot;
    request.aio_lio_opcode = IOCB_CMD_PREAD;
    request.aio_fildes = static_cast<std::uint32_t>(descriptor_);
    request.aio_buf = reinterpret_cast<std::uintptr_t>(to);
    request.aio_nbytes = range.size;
    request.aio_offset = offset_of(range);
    added_[added_count_++] = &request;
  }

  std::span<const Completion> exchange(std::size_t least) override {
    ended_count_ = 0;
    submit();
    while (in_flight_count_ > 0 && ended_count_ < least)
      reap(std::min(least - ended_count_, in_flight_count_));
    return {ended_.data(), ended_count_};
  }

 private:
  /// The device sees nothing of a system call until all its reads are prepared, so an idle one is fed in
  /// small groups.
  void submit() {
    std::size_t taken = 0;
    while (taken < added_count_ && is_open()) {
      const std::size_t group =
          std::min(std::max<std::size_t>(4, (in_flight_count_ + taken) / 4), added_count_ - taken);
      const long count = syscall(SYS_io_submit, context_, group, &added_[taken]);
      if (count <= 0) break;
      taken += static_cast<std::size_t>(count);
    }
    for (std::size_t i = 0; i < taken; ++i) in_flight_[added_[i]->aio_data] = true;
    for (std::size_t i = taken; i < added_count_; ++i) end(added_[i]->aio_data, -EAGAIN);
    in_flight_count_ += taken;
    added_count_ = 0;
  }

  void reap(std::size_t least) {
    std::array<io_event, max_depth> events;
    const long count = syscall(SYS_io_getevents, context_, least, max_depth, events.data(), nullptr);
    if (count < 0) {
      if (errno != EINTR) abandon();
      return;
    }
    for (const io_event& event : std::span(events.data(), static_cast<std::size_t>(count)))
      end(event.data, event.res);
    in_flight_count_ -= static_cast<std::size_t>(count);
  }

  /// Closing waits for the reads in flight, after which the caller may repeat them into the same buffers.
  void abandon() {
    close();
    for (std::size_t slot = 0; slot < max_depth; ++slot) {
      if (in_flight_[slot]) end(slot, -EAGAIN);
    }
    in_flight_count_ = 0;
  }

  void end(std::size_t slot, std::int64_t result) {
    in_flight_[slot] = false;
    ended_[ended_count_++] = {slot, result};
  }

  void close() {
    if (is_open()) syscall(SYS_io_destroy, context_);
    context_ = 0;
  }

  int descriptor_;
  aio_context_t context_ = 0;
  std::array<iocb, max_depth> requests_{};
  std::array<iocb*, max_depth> added_{};
  std::array<bool, max_depth> in_flight_{};
  std::array<Completion, max_depth> ended_{};
  std::size_t added_count_ = 0;
  std::size_t in_flight_count_ = 0;
  std::size_t ended_count_ = 0;
};

void advise(int descriptor, FileRange range, int advice) {
  posix_fadvise(descriptor, offset_of(range), static_cast<off_t>(range.size), advice);
}

}  // namespace

std::int64_t RecordCalls::read_if_cached(int descriptor, FileRange range, std::byte* to) const {
  const iovec buffer{to, range.size};
  return result_or_errno(preadv2(descriptor, &buffer, 1, offset_of(range), RWF_NOWAIT));
}

void RecordCalls::prefetch(int descriptor, FileRange range) const {
  advise(descriptor, range, POSIX_FADV_WILLNEED);
}

void RecordCalls::evict(int descriptor, FileRange range) const {
  advise(descriptor, range, POSIX_FADV_DONTNEED);
}

void RecordCalls::disable_read_ahead(int descriptor) const { advise(descriptor, {}, POSIX_FADV_RANDOM); }

bool RecordCalls::disable_caching(int /*descriptor*/) const { return false; }

bool RecordCalls::set_direct(int descriptor, bool direct) const {
  const int flags = fcntl(descriptor, F_GETFL);
  return flags >= 0 && fcntl(descriptor, F_SETFL, direct ? flags | O_DIRECT : flags & ~O_DIRECT) == 0;
}

std::size_t RecordCalls::direct_alignment(int descriptor) const {
#ifdef STATX_DIOALIGN
  struct statx status {};
  if (statx(descriptor, "", AT_EMPTY_PATH, STATX_DIOALIGN, &status) == 0 &&
      (status.stx_mask & STATX_DIOALIGN) != 0)
    return status.stx_dio_offset_align == 0 ? 0
                                            : std::max(status.stx_dio_offset_align, status.stx_dio_mem_align);
#endif
  // ext4 and XFS refuse a misaligned read. Others may cache it instead, as btrfs does below its block size.
  struct statfs system {};
  fstatfs(descriptor, &system);
  const auto type = static_cast<std::uint32_t>(system.f_type);
  if (type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC) return 512;
  return type == BTRFS_SUPER_MAGIC ? static_cast<std::size_t>(system.f_bsize) : 4096;
}

std::unique_ptr<DirectQueue> RecordCalls::open_queue(int descriptor) const {
  auto queue = std::make_unique<AioQueue>(descriptor);
  if (!queue->is_open()) return nullptr;
  return queue;
}

#else  // macOS

std::int64_t RecordCalls::read_if_cached(int /*descriptor*/, FileRange /*range*/, std::byte* /*to*/) const {
  return -EOPNOTSUPP;
}

void RecordCalls::prefetch(int descriptor, FileRange range) const {
  radvisory advice{.ra_offset = offset_of(range), .ra_count = static_cast<int>(range.size)};
  fcntl(descriptor, F_RDADVISE, &advice);
}

void RecordCalls::evict(int /*descriptor*/, FileRange /*range*/) const {}

void RecordCalls::disable_read_ahead(int descriptor) const { fcntl(descriptor, F_RDAHEAD, 0); }

bool RecordCalls::disable_caching(int descriptor) const { return fcntl(descriptor, F_NOCACHE, 1) == 0; }

bool RecordCalls::set_direct(int /*descriptor*/, bool /*direct*/) const { return false; }

std::size_t RecordCalls::direct_alignment(int /*descriptor*/) const { return 0; }

std::unique_ptr<DirectQueue> RecordCalls::open_queue(int /*descriptor*/) const { return nullptr; }

#endif

}  // namespace llmcore
