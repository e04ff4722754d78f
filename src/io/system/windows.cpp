// The system calls of Windows.

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <mutex>
#include <system_error>
#include <vector>

#include "io/system/os.hpp"

namespace llmcore {
namespace {

/// Marks an error as a code of the system, and keeps it apart from every errno.
constexpr int system_code = 1 << 24;
/// Larger writes fail on some network drives.
constexpr std::size_t max_transfer = std::size_t{16} << 20;
/// As on POSIX, an open file can be written, renamed and removed by others.
constexpr DWORD share_all = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
constexpr std::wstring_view device_prefix = LR"(\\.\)";
constexpr std::wstring_view verbatim_prefix = LR"(\\?\)";

int error_from(DWORD code) { return system_code | static_cast<int>(code & 0xFFFF); }

int last_error() { return error_from(GetLastError()); }

int zero_or_error(BOOL succeeded) { return succeeded ? 0 : last_error(); }

HANDLE handle_of(int descriptor) { return LongToHandle(descriptor); }

Descriptor descriptor_or_error(HANDLE handle) {
  return Descriptor(handle && handle != INVALID_HANDLE_VALUE ? HandleToLong(handle) : -last_error());
}

/// The text from a call that fills a buffer, or returns the size that it needs. Empty if it fails.
template <typename Call>
std::wstring text_from(const Call& call) {
  for (std::wstring text(MAX_PATH, L'\0');;) {
    const DWORD size = call(text.data(), static_cast<DWORD>(text.size()));
    const bool fits = size < text.size();
    text.resize(fits ? size : size + 1);
    if (fits) return text;
  }
}

std::wstring full_path(const std::wstring& path) {
  return text_from(
      [&](wchar_t* to, DWORD size) { return GetFullPathNameW(path.c_str(), size, to, nullptr); });
}

std::wstring final_path(int descriptor) {
  return text_from(
      [&](wchar_t* to, DWORD size) { return GetFinalPathNameByHandleW(handle_of(descriptor), to, size, 0); });
}

/// The form of a path that has no limit of 260 characters. A device starts with `device_prefix`. Empty if the
/// path is invalid.
std::wstring native(const std::string& path) {
  if (path == "/dev/null") return LR"(\\.\NUL)";
  if (find_invalid_utf8(path)) return {};
  const std::wstring full = full_path(os::to_utf16(path));
  if (full.empty() || full.starts_with(device_prefix) || full.starts_with(verbatim_prefix)) return full;
  return std::wstring(verbatim_prefix) + (full.starts_with(LR"(\\)") ? L"UNC" + full.substr(1) : full);
}

Descriptor open_file(const std::string& path, DWORD access, DWORD flags = 0, DWORD creation = OPEN_EXISTING,
                     SECURITY_ATTRIBUTES* security = nullptr) {
  if (find_invalid_utf8(path)) return Descriptor(-error_from(ERROR_NO_UNICODE_TRANSLATION));
  const std::wstring name = native(path);
  return descriptor_or_error(
      CreateFileW(name.c_str(), access, share_all, security, creation, flags, nullptr));
}

/// A folder opens too, so that the caller can say what it is.
Descriptor open_for_reading(const std::string& path, DWORD flags) {
  const std::optional<int> stream = os::descriptor_named(path);
  if (!stream) return open_file(path, GENERIC_READ, flags | FILE_FLAG_BACKUP_SEMANTICS);
  // A file is opened afresh if it can be, for a position of its own.
  if (GetFileType(handle_of(*stream)) == FILE_TYPE_DISK) {
    Descriptor file = descriptor_or_error(ReOpenFile(handle_of(*stream), GENERIC_READ, share_all, flags));
    if (file) return file;
  }
  return os::duplicate(*stream);
}

int set_vanishing(int descriptor, bool vanishes) {
  FILE_DISPOSITION_INFO disposition{vanishes};
  return zero_or_error(SetFileInformationByHandle(handle_of(descriptor), FileDispositionInfo, &disposition,
                                                  sizeof disposition));
}

/// Replaces a file that is at `path`.
int rename_to(int descriptor, const std::string& path) {
  // Unlike the older request, this one replaces a file that is open. MinGW's headers hide it.
  constexpr auto extended_request = static_cast<FILE_INFO_BY_HANDLE_CLASS>(22);
  constexpr DWORD replace = 1, posix_semantics = 2;
  const std::wstring name = native(path);
  const std::size_t name_bytes = name.size() * sizeof(wchar_t);
  std::vector<std::byte> request(sizeof(FILE_RENAME_INFO) + name_bytes);
  reinterpret_cast<FILE_RENAME_INFO*>(request.data())->FileNameLength = static_cast<DWORD>(name_bytes);
  std::memcpy(&request[offsetof(FILE_RENAME_INFO, FileName)], name.data(), name_bytes);
  const auto ask = [&](FILE_INFO_BY_HANDLE_CLASS kind, DWORD flags) {
    std::memcpy(request.data(), &flags, sizeof flags);
    return SetFileInformationByHandle(handle_of(descriptor), kind, request.data(),
                                      static_cast<DWORD>(request.size()));
  };
  return zero_or_error(ask(extended_request, replace | posix_semantics) || ask(FileRenameInfo, replace));
}

DWORD transfer_size(std::size_t size) { return static_cast<DWORD>(std::min(size, max_transfer)); }

/// A read or a write at an offset, which is under way from `start` to `finish`.
class Transfer {
 public:
  /// `call` is ReadFile or WriteFile.
  void start(auto call, int descriptor, std::uint64_t offset, auto bytes) {
    file_ = handle_of(descriptor);
    // Other transfers of the same file may end meanwhile, so each waits for an event of its own.
    if (!event_) event_ = descriptor_or_error(CreateEventW(nullptr, TRUE, FALSE, nullptr));
    error_ = event_.error();
    if (error_ != 0) return;
    state_ = {};
    state_.Offset = static_cast<DWORD>(offset);
    state_.OffsetHigh = static_cast<DWORD>(offset >> 32);
    state_.hEvent = handle_of(event_.get());
    if (!call(file_, bytes.data(), transfer_size(bytes.size()), nullptr, &state_) &&
        GetLastError() != ERROR_IO_PENDING)
      error_ = last_error();
  }

  bool has_ended() const { return error_ != 0 || HasOverlappedIoCompleted(&state_); }

  /// Waits, and returns the count or minus an error.
  std::int64_t finish() {
    DWORD count = 0;
    if (error_ == 0) error_ = zero_or_error(GetOverlappedResult(file_, &state_, &count, TRUE));
    return error_ == 0 || error_ == error_from(ERROR_HANDLE_EOF) ? std::int64_t{count} : -error_;
  }

 private:
  HANDLE file_ = nullptr;
  Descriptor event_;
  OVERLAPPED state_{};
  int error_ = 0;
};

/// Overlapped reads that bypass the file cache. It uses events, because a completion port takes over a handle
/// and an alertable wait would run the host's callbacks.
class OverlappedQueue final : public DirectQueue {
 public:
  explicit OverlappedQueue(Descriptor file) : file_(std::move(file)) {}
  OverlappedQueue(const OverlappedQueue&) = delete;
  OverlappedQueue& operator=(const OverlappedQueue&) = delete;
  ~OverlappedQueue() override { exchange(max_depth); }

  void add(std::size_t slot, FileRange range, std::byte* to) override {
    reads_[slot].start(ReadFile, file_.get(), range.offset, std::span(to, range.size));
    in_flight_[in_flight_count_++] = slot;
  }

  /// Waits for the oldest reads, and takes any later ones that have ended too.
  std::span<const Completion> exchange(std::size_t least) override {
    std::size_t ended = 0;
    for (const std::size_t slot : std::span(in_flight_).first(std::exchange(in_flight_count_, 0))) {
      if (ended < least || reads_[slot].has_ended()) {
        const std::int64_t result = reads_[slot].finish();
        ended_[ended++] = {slot, result < 0 && is_refusal(static_cast<int>(-result)) ? -EAGAIN : result};
      } else {
        in_flight_[in_flight_count_++] = slot;
      }
    }
    return {ended_.data(), ended};
  }

 private:
  /// A misaligned read, or one too many.
  static bool is_refusal(int error) {
    return os::errno_of(error) == EINVAL || os::errno_of(error) == ENOMEM ||
           error == error_from(ERROR_INVALID_USER_BUFFER);
  }

  Descriptor file_;
  std::array<Transfer, max_depth> reads_;
  std::array<std::size_t, max_depth> in_flight_{};
  std::array<Completion, max_depth> ended_{};
  std::size_t in_flight_count_ = 0;
};

bool is_console(int descriptor) {
  DWORD mode = 0;
  return GetFileType(handle_of(descriptor)) == FILE_TYPE_CHAR && GetConsoleMode(handle_of(descriptor), &mode);
}

/// A console's bytes are in its code page, so it is read as UTF-16. Ctrl-Z at the start of a line ends it.
std::int64_t read_console(int descriptor, std::span<std::byte> out) {
  static std::mutex mutex;
  static auto& unread = *new std::string;
  const std::lock_guard lock(mutex);
  if (unread.empty()) {
    std::wstring line;
    std::array<wchar_t, 4096> piece;
    for (DWORD count = 1; count > 0 && (line.empty() || IS_HIGH_SURROGATE(line.back()));) {
      if (!ReadConsoleW(handle_of(descriptor), piece.data(), piece.size(), &count, nullptr))
        return -last_error();
      line.append(piece.data(), count);
    }
    if (!line.starts_with(L'\x1A')) unread = os::to_utf8(line);
  }
  const std::size_t count = unread.copy(reinterpret_cast<char*>(out.data()), out.size());
  unread.erase(0, count);
  return static_cast<std::int64_t>(count);
}

std::int64_t write_console(int descriptor, std::span<const std::byte> bytes) {
  const std::wstring text = os::to_utf16(as_text(bytes));
  for (std::wstring_view rest = text; !rest.empty();) {
    DWORD count = 0;
    if (!WriteConsoleW(handle_of(descriptor), rest.data(), transfer_size(rest.size()), &count, nullptr))
      return -last_error();
    rest.remove_prefix(count);
  }
  return static_cast<std::int64_t>(bytes.size());
}

}  // namespace

namespace os {

std::wstring to_utf16(std::string_view text) {
  std::wstring wide(text.size(), L'\0');
  wide.resize(MultiByteToWideChar(CP_UTF8, 0, text.data(), static_cast<int>(text.size()), wide.data(),
                                  static_cast<int>(wide.size())));
  return wide;
}

std::string to_utf8(std::wstring_view wide) {
  std::string text(3 * wide.size(), '\0');
  text.resize(WideCharToMultiByte(CP_UTF8, 0, wide.data(), static_cast<int>(wide.size()), text.data(),
                                  static_cast<int>(text.size()), nullptr, nullptr));
  return text;
}

int errno_of(int error) {
  if (error < system_code) return error;
  switch (error - system_code) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND:
    case ERROR_INVALID_DRIVE:
    case ERROR_BAD_NETPATH:
    case ERROR_BAD_NET_NAME: return ENOENT;
    case ERROR_ACCESS_DENIED:
    case ERROR_SHARING_VIOLATION:
    case ERROR_LOCK_VIOLATION:
    case ERROR_USER_MAPPED_FILE: return EACCES;
    case ERROR_FILE_EXISTS:
    case ERROR_ALREADY_EXISTS: return EEXIST;
    case ERROR_NOT_ENOUGH_MEMORY:
    case ERROR_OUTOFMEMORY:
    case ERROR_COMMITMENT_LIMIT:
    case ERROR_NOT_ENOUGH_QUOTA:
    case ERROR_WORKING_SET_QUOTA:
    case ERROR_NO_SYSTEM_RESOURCES: return ENOMEM;
    case ERROR_DISK_FULL:
    case ERROR_HANDLE_DISK_FULL: return ENOSPC;
    case ERROR_INVALID_PARAMETER:
    case ERROR_INVALID_NAME: return EINVAL;
    case ERROR_BROKEN_PIPE:
    case ERROR_NO_DATA: return EPIPE;
    case ERROR_DIRECTORY: return ENOTDIR;
    case ERROR_FILENAME_EXCED_RANGE: return ENAMETOOLONG;
    case ERROR_INVALID_HANDLE: return EBADF;
    case ERROR_NO_UNICODE_TRANSLATION: return EILSEQ;
    case ERROR_TOO_MANY_OPEN_FILES: return EMFILE;
    case ERROR_WRITE_PROTECT: return EROFS;
    default: return EIO;
  }
}

std::string reason_for(int error) {
  if (error < system_code) return std::generic_category().message(error);
  const auto code = static_cast<DWORD>(error - system_code);
  std::array<wchar_t, 1024> words;
  const DWORD size = FormatMessageW(
      FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK, nullptr,
      code, 0, words.data(), words.size(), nullptr);
  std::string reason(trimmed(to_utf8({words.data(), size})));
  if (reason.ends_with('.')) reason.pop_back();
  return reason.empty() ? formatted("Windows error {}", code) : reason;
}

Status status_of(const std::string& path) {
  if (const std::optional<int> stream = descriptor_named(path)) return status_of(*stream);
  // Opening a named pipe would use up its server's connection.
  if (const std::wstring name = native(path); name.starts_with(device_prefix)) {
    std::string spelling = to_utf8(name);
    for (char& c : spelling) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
    return {.kind = Status::Kind::other, .identity = {UINT64_MAX, std::hash<std::string>()(spelling)}};
  }
  const Descriptor file = open_file(path, FILE_READ_ATTRIBUTES, FILE_FLAG_BACKUP_SEMANTICS);
  return file ? status_of(file.get()) : Status{.error = file.error()};
}

Status status_of(int descriptor) {
  const DWORD type = GetFileType(handle_of(descriptor));
  if (type == FILE_TYPE_CHAR || type == FILE_TYPE_PIPE)
    return {.kind = Status::Kind::other, .identity = {UINT64_MAX, descriptor}};
  BY_HANDLE_FILE_INFORMATION facts{};
  if (!GetFileInformationByHandle(handle_of(descriptor), &facts)) return {.error = last_error()};
  return {
      .kind = facts.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY ? Status::Kind::folder : Status::Kind::file,
      .size = std::uint64_t{facts.nFileSizeHigh} << 32 | facts.nFileSizeLow,
      .identity = {facts.dwVolumeSerialNumber,
                   std::uint64_t{facts.nFileIndexHigh} << 32 | facts.nFileIndexLow}};
}

bool is_link(const std::string& path) {
  const DWORD attributes = GetFileAttributesW(native(path).c_str());
  return attributes != INVALID_FILE_ATTRIBUTES && (attributes & FILE_ATTRIBUTE_REPARSE_POINT) != 0;
}

std::string follow_links(const std::string& path) {
  if (!is_link(path)) return path;
  const Descriptor file = open_file(path, FILE_READ_ATTRIBUTES, FILE_FLAG_BACKUP_SEMANTICS);
  const std::wstring target = file ? final_path(file.get()) : L"";
  return target.empty() ? path : to_utf8(target);
}

std::string absolute_path(const std::string& path) {
  const std::wstring full = full_path(to_utf16(path));
  return full.empty() ? path : to_utf8(full);
}

int check_writable(const std::string& path) {
  static_assert(FILE_WRITE_DATA == FILE_ADD_FILE);
  return open_file(path, FILE_WRITE_DATA, FILE_FLAG_BACKUP_SEMANTICS).error();
}

int create_folder(const std::string& path) {
  const std::wstring name = native(path);
  return zero_or_error(CreateDirectoryW(name.c_str(), nullptr));
}

void remove_file(const char* path) noexcept {
  static_cast<void>(guarded("", [&] { DeleteFileW(native(path).c_str()); }));
}

int descriptor_of(Stream stream) {
  constexpr DWORD names[] = {STD_INPUT_HANDLE, STD_OUTPUT_HANDLE, STD_ERROR_HANDLE};
  const HANDLE handle = GetStdHandle(names[static_cast<int>(stream)]);
  // To most calls, the invalid handle is that of the process.
  return handle == INVALID_HANDLE_VALUE ? 0 : HandleToLong(handle);
}

std::optional<int> descriptor_named(std::string_view path) {
  if (path == "/dev/stdin") return descriptor_of(Stream::input);
  if (path == "/dev/stdout") return descriptor_of(Stream::output);
  if (path == "/dev/stderr") return descriptor_of(Stream::error);
  return std::nullopt;
}

Descriptor duplicate(int descriptor) {
  HANDLE copy = nullptr;
  const HANDLE process = GetCurrentProcess();
  DuplicateHandle(process, handle_of(descriptor), process, &copy, 0, FALSE, DUPLICATE_SAME_ACCESS);
  return descriptor_or_error(copy);
}

int close(int descriptor) noexcept { return zero_or_error(CloseHandle(handle_of(descriptor))); }

// Otherwise the system would let one thread read at a time.
Descriptor open_for_offsets(const std::string& path) { return open_for_reading(path, FILE_FLAG_OVERLAPPED); }

Descriptor open_stream(const std::string& path) { return open_for_reading(path, 0); }

Descriptor open_device(const std::string& path) { return open_file(path, GENERIC_WRITE); }

Descriptor create_scratch(const std::string& folder) {
  static std::atomic<unsigned> count = 0;
  for (;;) {
    Descriptor file = open_file(
        formatted("{}\\.llmcore-{}-{}", folder, process_id(), count++), GENERIC_READ | GENERIC_WRITE,
        FILE_FLAG_DELETE_ON_CLOSE | FILE_FLAG_OVERLAPPED | FILE_ATTRIBUTE_TEMPORARY, CREATE_NEW);
    if (errno_of(file.error()) != EEXIST) return file;
  }
}

Descriptor create_nameless(const std::string& /*folder*/, const std::string& /*destination*/) {
  return Descriptor(-EOPNOTSUPP);
}

int name_nameless(int /*descriptor*/, const std::string& /*path*/) { return EOPNOTSUPP; }

Descriptor create_temporary(const std::string& path, const std::string& destination) {
  const std::wstring replaced = native(destination);
  DWORD size = 0;
  GetFileSecurityW(replaced.c_str(), DACL_SECURITY_INFORMATION, nullptr, 0, &size);
  std::vector<std::byte> permissions(size);
  SECURITY_ATTRIBUTES security{sizeof security, permissions.data(), FALSE};
  const bool has_permissions = size > 0 && GetFileSecurityW(replaced.c_str(), DACL_SECURITY_INFORMATION,
                                                            permissions.data(), size, &size);
  Descriptor file =
      open_file(path, GENERIC_WRITE | DELETE, 0, CREATE_NEW, has_permissions ? &security : nullptr);
  // Unlike FILE_FLAG_DELETE_ON_CLOSE, this can be taken back.
  if (file) set_vanishing(file.get(), true);
  return file;
}

int put_in_place(Descriptor file, const std::string& path, const std::string& destination) {
  if (const int error = set_vanishing(file.get(), false)) return error;
  const int error = rename_to(file.get(), destination);
  if (errno_of(error) != EACCES || status_of(destination).kind != Status::Kind::file) return error;
  // A file that is mapped, or on some file systems merely open, cannot be replaced but can be moved aside.
  const std::string aside = path + ".replaced";
  const Descriptor earlier = open_file(destination, DELETE);
  if (!earlier || rename_to(earlier.get(), aside) != 0) return error;
  if (const int second_error = rename_to(file.get(), destination)) {
    rename_to(earlier.get(), destination);
    return second_error;
  }
  open_file(aside, DELETE, FILE_FLAG_DELETE_ON_CLOSE);
  return 0;
}

std::int64_t read(int descriptor, std::span<std::byte> out) {
  if (is_console(descriptor)) return read_console(descriptor, out);
  for (;; Sleep(1)) {
    DWORD count = 0;
    if (ReadFile(handle_of(descriptor), out.data(), transfer_size(out.size()), &count, nullptr)) {
      // A pipe passes on an empty write, which is not its end.
      if (count > 0 || out.empty() || GetFileType(handle_of(descriptor)) != FILE_TYPE_PIPE) return count;
      continue;
    }
    const DWORD code = GetLastError();
    if (code == ERROR_BROKEN_PIPE || code == ERROR_HANDLE_EOF || code == ERROR_MORE_DATA) return count;
    if (code != ERROR_NO_DATA) return -error_from(code);
  }
}

std::int64_t write(int descriptor, std::span<const std::byte> bytes) {
  if (is_console(descriptor)) return write_console(descriptor, bytes);
  // A pipe that does not block takes nothing of a write for which it has no room.
  for (DWORD size = transfer_size(bytes.size());; size -= size / 2, Sleep(1)) {
    DWORD count = 0;
    if (!WriteFile(handle_of(descriptor), bytes.data(), size, &count, nullptr)) return -last_error();
    if (count > 0 || bytes.empty()) return count;
  }
}

std::int64_t read_at(int descriptor, std::uint64_t offset, std::span<std::byte> out) {
  Transfer transfer;
  transfer.start(ReadFile, descriptor, offset, out);
  return transfer.finish();
}

std::int64_t write_at(int descriptor, std::uint64_t offset, std::span<const std::byte> bytes) {
  Transfer transfer;
  transfer.start(WriteFile, descriptor, offset, bytes);
  return transfer.finish();
}

bool is_at_start(int descriptor) {
  LARGE_INTEGER position{};
  return SetFilePointerEx(handle_of(descriptor), {}, &position, FILE_CURRENT) && position.QuadPart == 0;
}

int make_durable(int descriptor) { return zero_or_error(FlushFileBuffers(handle_of(descriptor))); }

std::size_t page_size() {
  SYSTEM_INFO system{};
  GetSystemInfo(&system);
  return system.dwPageSize;
}

int map(int descriptor, std::size_t size, std::span<const std::byte>& bytes) {
  const Descriptor mapping =
      descriptor_or_error(CreateFileMappingW(handle_of(descriptor), nullptr, PAGE_READONLY, 0, 0, nullptr));
  if (!mapping) return mapping.error();
  const void* const start = MapViewOfFile(handle_of(mapping.get()), FILE_MAP_READ, 0, 0, size);
  if (!start) return last_error();
  bytes = {static_cast<const std::byte*>(start), size};
  return 0;
}

void unmap(std::span<const std::byte> bytes) noexcept { UnmapViewOfFile(bytes.data()); }

std::byte* allocate_pages(std::size_t size) {
  return static_cast<std::byte*>(VirtualAlloc(nullptr, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE));
}

void free_pages(std::span<std::byte> pages) noexcept { VirtualFree(pages.data(), 0, MEM_RELEASE); }

// Large pages need a privilege that users do not have.
void prefer_huge_pages(std::span<std::byte> /*pages*/) {}

std::uint64_t process_id() { return GetCurrentProcessId(); }

std::optional<std::string> environment_variable(const char* name) {
  const std::wstring wide_name = to_utf16(name);
  if (GetEnvironmentVariableW(wide_name.c_str(), nullptr, 0) == 0) return std::nullopt;
  return to_utf8(text_from(
      [&](wchar_t* to, DWORD size) { return GetEnvironmentVariableW(wide_name.c_str(), to, size); }));
}

std::string temporary_folder() {
  return to_utf8(text_from([](wchar_t* to, DWORD size) { return GetTempPathW(size, to); }));
}

// Neither the working folder nor PATH is searched.
Library load_library(const char* name, bool /*lazy*/) {
  const std::wstring wide_name = to_utf16(name);
  if (const HMODULE module = LoadLibraryExW(wide_name.c_str(), nullptr, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS))
    return {module};
  return {nullptr, formatted("{}: {}", name, reason_for(last_error()))};
}

void* find_symbol(const Library& library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library.handle), name));
}

bool enables_avx512_on_demand() { return false; }

bool has_arm_dot_product() {
  constexpr DWORD dot_product = 43;  // PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE
  return IsProcessorFeaturePresent(dot_product);
}

}  // namespace os

std::int64_t RecordCalls::read(int descriptor, FileRange range, std::byte* to) const {
  return os::read_at(descriptor, range.offset, {to, range.size});
}

std::int64_t RecordCalls::read_if_cached(int /*descriptor*/, FileRange /*range*/, std::byte* /*to*/) const {
  return -EOPNOTSUPP;
}

// An open file takes no advice about the file cache.
void RecordCalls::prefetch(int /*descriptor*/, FileRange /*range*/) const {}
void RecordCalls::evict(int /*descriptor*/, FileRange /*range*/) const {}
void RecordCalls::disable_read_ahead(int /*descriptor*/) const {}
bool RecordCalls::disable_caching(int /*descriptor*/) const { return false; }

bool RecordCalls::set_direct(int /*descriptor*/, bool /*direct*/) const { return true; }

std::size_t RecordCalls::direct_alignment(int descriptor) const {
  FILE_STORAGE_INFO storage{};
  const bool is_known =
      GetFileInformationByHandleEx(handle_of(descriptor), FileStorageInfo, &storage, sizeof storage);
  return is_known ? storage.LogicalBytesPerSector : 4096;
}

std::unique_ptr<DirectQueue> RecordCalls::open_queue(int descriptor) const {
  Descriptor file = descriptor_or_error(ReOpenFile(handle_of(descriptor), GENERIC_READ, share_all,
                                                   FILE_FLAG_OVERLAPPED | FILE_FLAG_NO_BUFFERING));
  return file ? std::make_unique<OverlappedQueue>(std::move(file)) : nullptr;
}

}  // namespace llmcore
