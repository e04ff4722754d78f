#pragma once

// What the tests need of the system beyond io/system/os.hpp. posix.cpp and windows.cpp each define all of it.

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "io/system/os.hpp"

namespace llmcore::test {

#ifdef _WIN32
inline constexpr bool on_windows = true;
#else
inline constexpr bool on_windows = false;
#endif

/// Sets a file's size. What is added takes no room on the disk.
void resize_file(const std::string& path, std::uint64_t size);

/// Makes `path` a symbolic link. False where the user may not, or under Wine.
bool try_to_link(const std::string& target, const std::string& path);

/// Makes any access to these pages of `os::allocate_pages` a fault.
void forbid(std::span<std::byte> pages);

/// For this process and those that it starts. An empty value removes the variable.
void set_environment_variable(const char* name, const std::string& value);

struct Pipe {
  Descriptor reader;
  Descriptor writer;
};

Pipe make_pipe();

/// A running program.
class Process {
 public:
  /// `words` start with the program's path. `streams` become its standard ones. An empty `folder` is ours.
  Process(const std::vector<std::string>& words, const std::string& folder, std::array<int, 3> streams);

  /// Ends it without any warning.
  void kill() const;
  /// The exit status, or 128 plus the signal that ended the program. Call it once.
  int wait() const;

 private:
  int id_ = 0;
};

}  // namespace llmcore::test
