#include <windows.h>
#include <winioctl.h>

#include "support/system.hpp"

namespace llmcore::test {
namespace {

void check(bool succeeded, std::string_view call) {
  if (!succeeded) fail(ErrorCode::io, "{} failed with Windows error {}", call, GetLastError());
}

/// A word as the C runtime will read it back: backslashes are doubled only before a quote.
std::string command_word(const std::string& word) {
  std::string text = "\"";
  std::size_t backslashes = 0;
  for (const char c : word) {
    if (c == '"') text.append(backslashes + 1, '\\');
    backslashes = c == '\\' ? backslashes + 1 : 0;
    text += c;
  }
  return text.append(backslashes, '\\') + '"';
}

}  // namespace

void resize_file(const std::string& path, std::uint64_t size) {
  const Descriptor file = os::open_device(path);
  if (!file) os::fail_on_file(file.error(), "resize", path);
  DWORD ignored = 0;
  DeviceIoControl(LongToHandle(file.get()), FSCTL_SET_SPARSE, nullptr, 0, nullptr, 0, &ignored, nullptr);
  FILE_END_OF_FILE_INFO end{};
  end.EndOfFile.QuadPart = static_cast<LONGLONG>(size);
  check(SetFileInformationByHandle(LongToHandle(file.get()), FileEndOfFileInfo, &end, sizeof end),
        "resizing");
}

bool try_to_link(const std::string& target, const std::string& path) {
  const bool is_folder = os::status_of(target).kind == os::Status::Kind::folder;
  constexpr DWORD without_privilege = 2;
  CreateSymbolicLinkW(os::to_utf16(path).c_str(), os::to_utf16(os::absolute_path(target)).c_str(),
                      without_privilege | (is_folder ? SYMBOLIC_LINK_FLAG_DIRECTORY : 0));
  return os::is_link(path);
}

void forbid(std::span<std::byte> pages) {
  DWORD before = 0;
  check(VirtualProtect(pages.data(), pages.size(), PAGE_NOACCESS, &before), "VirtualProtect");
}

void set_environment_variable(const char* name, const std::string& value) {
  SetEnvironmentVariableW(os::to_utf16(name).c_str(), value.empty() ? nullptr : os::to_utf16(value).c_str());
}

Pipe make_pipe() {
  HANDLE reader = nullptr, writer = nullptr;
  check(CreatePipe(&reader, &writer, nullptr, 0), "CreatePipe");
  return {Descriptor(HandleToLong(reader)), Descriptor(HandleToLong(writer))};
}

Process::Process(const std::vector<std::string>& words, const std::string& folder,
                 std::array<int, 3> streams) {
  std::wstring line;
  for (const std::string& word : words) line += os::to_utf16(command_word(word)) + L' ';
  for (const int stream : streams)
    SetHandleInformation(LongToHandle(stream), HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT);
  STARTUPINFOW startup{};
  startup.cb = sizeof startup;
  startup.dwFlags = STARTF_USESTDHANDLES;
  startup.hStdInput = LongToHandle(streams[0]);
  startup.hStdOutput = LongToHandle(streams[1]);
  startup.hStdError = LongToHandle(streams[2]);
  PROCESS_INFORMATION child{};
  check(CreateProcessW(nullptr, line.data(), nullptr, nullptr, TRUE, DETACHED_PROCESS, nullptr,
                       folder.empty() ? nullptr : os::to_utf16(folder).c_str(), &startup, &child),
        "CreateProcess");
  CloseHandle(child.hThread);
  id_ = HandleToLong(child.hProcess);
}

void Process::kill() const { TerminateProcess(LongToHandle(id_), 128 + 9); }

int Process::wait() const {
  const Descriptor process(id_);
  DWORD status = 0;
  WaitForSingleObject(LongToHandle(id_), INFINITE);
  check(GetExitCodeProcess(LongToHandle(id_), &status), "GetExitCodeProcess");
  return static_cast<int>(status);
}

}  // namespace llmcore::test
