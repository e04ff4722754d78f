#pragma once

// The library's calls to the operating system. posix.cpp and windows.cpp each define all of them.
//
// Paths are UTF-8 on Windows, and any bytes elsewhere. A descriptor on Windows is a handle, of which only 32
// bits count. An `int` result is 0 or an error, and a count is negative for minus an error. An error is an
// errno, or on Windows also one of the system's own codes.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.hpp"

namespace llmcore {
namespace os {

int close(int descriptor) noexcept;

}  // namespace os

/// Owns a file descriptor, or holds minus the error that prevented one.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) os::close(number_);
  }

  explicit operator bool() const { return number_ >= 0; }
  int get() const { return number_; }
  int error() const { return number_ < 0 ? -number_ : 0; }
  int release() { return std::exchange(number_, -1); }

 private:
  int number_ = -1;
};

namespace os {

// Errors

/// The errno that is nearest to `error`.
int errno_of(int error);
/// The system's words for it.
std::string reason_for(int error);

/// Fails with "`action`: the system's reason".
[[noreturn]] inline void fail(int error, std::string_view action) {
  fail_system(errno_of(error), action, reason_for(error));
}

/// Fails with "cannot `verb` 'path': the system's reason".
[[noreturn]] inline void fail_on_file(int error, std::string_view verb, std::string_view path) {
  fail(error, formatted("cannot {} '{}'", verb, printable(path)));
}

// Names. `/dev/stdin`, `/dev/stdout`, `/dev/stderr` and `/dev/null` have their meaning on every system.

struct Status {
  /// `other` is a pipe or a device.
  enum class Kind { unknown, file, folder, other };

  Kind kind = Kind::unknown;
  int error = 0;  ///< Why the kind is unknown.
  std::uint64_t size = 0;
  /// Equal for two names of one file.
  std::pair<std::uint64_t, std::uint64_t> identity{};
};

/// Follows links.
Status status_of(const std::string& path);
Status status_of(int descriptor);
bool is_link(const std::string& path);
/// What `path` leads to, if it is a link. On POSIX that need not exist yet.
std::string follow_links(const std::string& path);
/// `path` from the root, as the working folder is now.
std::string absolute_path(const std::string& path);

/// Whether the user may write to a file, or add one to a folder.
int check_writable(const std::string& path);
int create_folder(const std::string& path);
/// Safe in a signal handler on POSIX.
void remove_file(const char* path) noexcept;

// Opening. No descriptor passes to a child process.

enum class Stream { input, output, error };

/// Stays the process's own.
int descriptor_of(Stream stream);
/// The open descriptor that a path such as `/dev/stdout` or `/dev/fd/3` stands for.
std::optional<int> descriptor_named(std::string_view path);
Descriptor duplicate(int descriptor);

/// For `read_at` and `map`. Does not wait for a pipe's writer.
Descriptor open_for_offsets(const std::string& path);
/// For `read`.
Descriptor open_stream(const std::string& path);
/// For writing to a pipe or a device.
Descriptor open_device(const std::string& path);

/// A file for reading and writing that vanishes when it is closed.
Descriptor create_scratch(const std::string& folder);

// Replacing a file. The new one gets the permissions of `destination`, if that exists.

/// A file without a name, in `folder`. Fails where the system or the file system has no such files.
Descriptor create_nameless(const std::string& folder, const std::string& destination);
/// Fails with EEXIST if `path` is taken, as does the next.
int name_nameless(int descriptor, const std::string& path);
/// On Windows the file vanishes when it is closed, even by the end of the process, until `put_in_place`.
Descriptor create_temporary(const std::string& path, const std::string& destination);
/// Closes the file at `path`, and renames it over whatever is at `destination`.
int put_in_place(Descriptor file, const std::string& path, const std::string& destination);

// Reading and writing. Each call may move fewer bytes than it was given, and reads none only at the end.

/// Waits even for a pipe that does not block, as does `write`.
std::int64_t read(int descriptor, std::span<std::byte> out);
std::int64_t write(int descriptor, std::span<const std::byte> bytes);
/// Any number of threads may read at once.
std::int64_t read_at(int descriptor, std::uint64_t offset, std::span<std::byte> out);
std::int64_t write_at(int descriptor, std::uint64_t offset, std::span<const std::byte> bytes);
/// Whether `read` would start at a file's first byte.
bool is_at_start(int descriptor);
/// Waits until what was written is on the device.
int make_durable(int descriptor);

// Memory

std::size_t page_size();
/// Maps the first `size` bytes of a file for reading, and sets `bytes` to them.
int map(int descriptor, std::size_t size, std::span<const std::byte>& bytes);
void unmap(std::span<const std::byte> bytes) noexcept;
/// Memory that is back with the system as soon as it is freed. Null if there is none.
std::byte* allocate_pages(std::size_t size);
void free_pages(std::span<std::byte> pages) noexcept;
/// Only advice: the memory works the same if it is refused.
void prefer_huge_pages(std::span<std::byte> pages);

#ifdef _WIN32
/// What is invalid becomes U+FFFD.
std::wstring to_utf16(std::string_view text);
std::string to_utf8(std::wstring_view wide);
#endif

// The process

std::uint64_t process_id();
std::optional<std::string> environment_variable(const char* name);
/// Where temporary files go unless the user says otherwise.
std::string temporary_folder();

/// A shared library, which stays loaded.
struct Library {
  void* handle = nullptr;
  std::string problem{};  ///< Why there is no handle.
};

/// On POSIX a null `name` is the program itself. A `lazy` library's own imports are looked up when called.
Library load_library(const char* name, bool lazy = false);
/// Null if it is not there.
void* find_symbol(const Library& library, const char* name);

/// Whether the system will keep AVX-512's registers once a thread uses them, though XCR0 does not say so yet.
bool enables_avx512_on_demand();
/// Whether an AArch64 processor has the dot product extension.
bool has_arm_dot_product();

}  // namespace os

// Records

/// A run of a file's bytes.
struct FileRange {
  std::uint64_t offset = 0;
  std::size_t size = 0;
};

/// The kernel's queue of direct reads of one file, for one thread at a time. Destruction waits for reads in
/// flight.
class DirectQueue {
 public:
  static constexpr std::size_t max_depth = 128;

  struct Completion {
    std::size_t slot = 0;
    std::int64_t result = 0;  ///< Bytes read, or minus an error.
  };

  virtual ~DirectQueue() = default;

  /// Prepares a read under a `slot` below `max_depth` that is not in use.
  virtual void add(std::size_t slot, FileRange range, std::byte* to) = 0;

  /// Submits what was added, and waits until `least` reads have ended or fewer are left. Every read
  /// ends exactly once; one that the kernel would not take ends with EAGAIN. The span lasts until the
  /// next call.
  virtual std::span<const Completion> exchange(std::size_t least) = 0;
};

/// The system calls behind `RecordFile`. Tests override them to inject faults.
class RecordCalls {
 public:
  virtual ~RecordCalls() = default;

  /// The real calls.
  static std::shared_ptr<const RecordCalls> system() { return std::make_shared<RecordCalls>(); }

  /// One pread. Returns the bytes read, or minus an error.
  virtual std::int64_t read(int descriptor, FileRange range, std::byte* to) const;
  /// As `read`, but fails with EAGAIN rather than wait for the device, or EOPNOTSUPP if it cannot tell.
  virtual std::int64_t read_if_cached(int descriptor, FileRange range, std::byte* to) const;

  /// Starts fetching into the page cache. Only advice, as are the next two.
  virtual void prefetch(int descriptor, FileRange range) const;
  /// Drops the whole pages inside `range` from the page cache.
  virtual void evict(int descriptor, FileRange range) const;
  virtual void disable_read_ahead(int descriptor) const;

  /// Turns on macOS's F_NOCACHE, which needs no alignment. False where there is none.
  virtual bool disable_caching(int descriptor) const;
  /// Turns O_DIRECT on or off. False where that is refused. On Windows only the queue reads directly.
  virtual bool set_direct(int descriptor, bool direct) const;
  /// The least that direct reads may have to be aligned to. If they need more they fail with EINVAL, rather
  /// than go through the page cache. 0 where they always go through it.
  virtual std::size_t direct_alignment(int descriptor) const;
  /// Null where the system has no such queue or refuses one.
  virtual std::unique_ptr<DirectQueue> open_queue(int descriptor) const;
};

}  // namespace llmcore
