# Finds what every build needs. Configuring downloads nothing.

# find_package, with a message that says what to install.
macro(llmcore_require package debian_name homebrew_name)
  find_package(${package} QUIET)
  if(NOT ${package}_FOUND)
    message(FATAL_ERROR "llmcore needs the CMake package ${package}. "
                        "Install ${debian_name} (Debian, Ubuntu) or ${homebrew_name} (Homebrew).")
  endif()
endmacro()

# Links TARGET with a library for which Debian ships no CMake package.
function(llmcore_link_system_library target library header debian_name homebrew_name)
  string(TOUPPER LLMCORE_${homebrew_name} prefix)
  find_path(${prefix}_INCLUDE_DIR ${header})
  if(WIN32) # The command is one file there.
    set(CMAKE_FIND_LIBRARY_SUFFIXES .a)
  endif()
  find_library(${prefix}_LIBRARY ${library})
  if(NOT ${prefix}_INCLUDE_DIR OR NOT ${prefix}_LIBRARY)
    message(FATAL_ERROR "The llmcore command needs ${library}. Install ${debian_name} (Debian, Ubuntu) or "
                        "${homebrew_name} (Homebrew), or build without it: -DLLMCORE_CLI=OFF.")
  endif()
  target_include_directories(${target} SYSTEM PRIVATE ${${prefix}_INCLUDE_DIR})
  target_link_libraries(${target} PRIVATE ${${prefix}_LIBRARY})
endfunction()

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
  message(FATAL_ERROR "llmcore needs GCC 12 or Clang 14, as in Debian 12 and Ubuntu 24.04, or a later one. "
                      "This is GCC ${CMAKE_CXX_COMPILER_VERSION}.")
endif()

if(WIN32 AND NOT (MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL Clang))
  message(FATAL_ERROR "On Windows llmcore needs Clang with MinGW-w64, as in tools/cmake/windows.cmake. GCC does not "
                      "align the stack for AVX there (its bug 54412), and MSVC lacks the kernels' vector types. "
                      "Programs from any compiler can use the DLL that -DLLMCORE_SHARED=ON builds.")
endif()

set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
llmcore_require(fmt libfmt-dev fmt)
llmcore_require(nlohmann_json nlohmann-json3-dev nlohmann-json)
llmcore_require(utf8cpp libutfcpp-dev utf8cpp)
# Only its header is used, and Debian ships no CMake package for it.
find_path(LLMCORE_XXHASH_INCLUDE_DIR xxhash.h)
if(NOT LLMCORE_XXHASH_INCLUDE_DIR)
  message(FATAL_ERROR "llmcore needs xxhash.h. Install libxxhash-dev (Debian, Ubuntu) or xxhash (Homebrew).")
endif()

# utfcpp renamed its target in version 4.
set(LLMCORE_UTF8_TARGET $<IF:$<TARGET_EXISTS:utf8cpp::utf8cpp>,utf8cpp::utf8cpp,utf8cpp>)
