# Finds what every build needs. Configuring downloads nothing.

# find_package, with a message that says what to install.
macro(llmcore_require package debian_name homebrew_name)
  find_package(${package} QUIET)
  if(NOT ${package}_FOUND)
    message(FATAL_ERROR "llmcore needs the CMake package ${package}. "
                        "Install ${debian_name} (Debian, Ubuntu) or ${homebrew_name} (Homebrew).")
  endif()
endmacro()

set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
llmcore_require(fmt libfmt-dev fmt)
llmcore_require(nlohmann_json nlohmann-json3-dev nlohmann-json)
llmcore_require(utf8cpp libutfcpp-dev utf8cpp)

# utfcpp renamed its target in version 4.
set(LLMCORE_UTF8_TARGET $<IF:$<TARGET_EXISTS:utf8cpp::utf8cpp>,utf8cpp::utf8cpp,utf8cpp>)
