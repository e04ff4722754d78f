#pragma once

// What the command needs of the system beyond io/system/os.hpp. posix.cpp and windows.cpp each define all of
// it, and the program's entry point.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/system/os.hpp"

namespace llmcore::cli {

/// What the entry point calls, with the words after the program's name. Returns the exit status.
int run_command_line(std::vector<std::string> words);

/// Whether the stream goes to a terminal that understands escape sequences.
bool is_terminal(os::Stream stream);

/// The system's name, its release and the processor's architecture.
std::string describe_system();

/// The user's cache folder, if there is one.
std::optional<std::string> cache_folder();

/// A backend's name, as part of a file's.
std::string as_file_name(std::string_view backend);

/// Whether all of `name` matches a shell's pattern.
bool matches_glob(const char* glob, const std::string& name);

}  // namespace llmcore::cli
