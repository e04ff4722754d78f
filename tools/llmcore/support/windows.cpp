// The command's process on Windows. It needs no handler for Ctrl-C: the system removes an unfinished output.

#define PCRE2_CODE_UNIT_WIDTH 8
#define WIN32_LEAN_AND_MEAN
#include <pcre2.h>
#include <windows.h>

#include <algorithm>
#include <memory>

#include "support/process.hpp"

namespace llmcore::cli {

bool is_terminal(os::Stream stream) {
  const HANDLE handle = LongToHandle(os::descriptor_of(stream));
  DWORD mode = 0;
  return GetConsoleMode(handle, &mode) && SetConsoleMode(handle, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
}

std::string describe_system() {
  // GetVersionEx tells a program without a manifest that it runs on Windows 8.
  const os::Library core = os::load_library("ntdll.dll");
  OSVERSIONINFOW release{};
  release.dwOSVersionInfoSize = sizeof release;
  if (void* const get_version = os::find_symbol(core, "RtlGetVersion"))
    reinterpret_cast<LONG(WINAPI*)(OSVERSIONINFOW*)>(get_version)(&release);
  return formatted("Windows {}.{}.{}{} {}", release.dwMajorVersion, release.dwMinorVersion,
                   release.dwBuildNumber, os::find_symbol(core, "wine_get_version") ? " (Wine)" : "",
                   os::environment_variable("PROCESSOR_ARCHITECTURE").value_or(""));
}

std::optional<std::string> cache_folder() {
  std::optional<std::string> folder = os::environment_variable("LOCALAPPDATA");
  return folder == "" ? std::nullopt : folder;
}

// After a colon would come the name of a stream within the file.
std::string as_file_name(std::string_view backend) {
  std::string name(backend);
  std::replace(name.begin(), name.end(), ':', '-');
  return name;
}

// MinGW has no fnmatch. An invalid pattern matches nothing.
bool matches_glob(const char* glob, const std::string& name) {
  const std::unique_ptr<pcre2_convert_context, void (*)(pcre2_convert_context*)> settings(
      pcre2_convert_context_create(nullptr), pcre2_convert_context_free);
  if (!settings) throw std::bad_alloc();
  pcre2_set_glob_separator(settings.get(), '/');
  pcre2_set_glob_escape(settings.get(), '\\');
  PCRE2_UCHAR* pattern = nullptr;
  PCRE2_SIZE size = 0;
  constexpr auto syntax = PCRE2_CONVERT_GLOB_NO_WILD_SEPARATOR | PCRE2_CONVERT_GLOB_NO_STARSTAR;
  if (pcre2_pattern_convert(reinterpret_cast<PCRE2_SPTR>(glob), PCRE2_ZERO_TERMINATED, syntax, &pattern,
                            &size, settings.get()) != 0)
    return false;
  int error = 0;
  pcre2_code* const code = pcre2_compile(pattern, size, 0, &error, &size, nullptr);
  pcre2_match_data* const match = pcre2_match_data_create(1, nullptr);
  const int result =
      pcre2_match(code, reinterpret_cast<PCRE2_SPTR>(name.data()), name.size(), 0, 0, match, nullptr);
  pcre2_match_data_free(match);
  pcre2_code_free(code);
  pcre2_converted_pattern_free(pattern);
  return result >= 0;
}

}  // namespace llmcore::cli

extern "C" {
/// Keeps the C runtime from taking a pattern of tensors for one of files.
int _dowildcard = 0;
}

int wmain(int argc, wchar_t** argv) {
  std::vector<std::string> words;
  for (int i = 1; i < argc; ++i) words.push_back(llmcore::os::to_utf8(argv[i]));
  return llmcore::cli::run_command_line(std::move(words));
}
