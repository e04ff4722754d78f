# A toolchain file for Clang with Debian's MinGW-w64. Tests run under Wine.

set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR x86_64)
set(mingw x86_64-w64-mingw32)
set(CMAKE_C_COMPILER clang)
set(CMAKE_CXX_COMPILER clang++)
set(CMAKE_C_COMPILER_TARGET ${mingw})
set(CMAKE_CXX_COMPILER_TARGET ${mingw})
set(CMAKE_RC_COMPILER ${mingw}-windres)
set(CMAKE_CROSSCOMPILING_EMULATOR wine)

# Clang 14 does not find GCC's libraries under Debian's name for their folder.
execute_process(COMMAND ${mingw}-g++-posix -print-libgcc-file-name
                OUTPUT_VARIABLE libgcc OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
get_filename_component(gcc_folder ${libgcc} DIRECTORY)
# That libstdc++ has emulated thread-local storage, and its own copy of type_info::operator==.
string(JOIN " " CMAKE_CXX_FLAGS_INIT -isystem ${gcc_folder}/include/c++ -isystem ${gcc_folder}/include/c++/${mingw}
       -femulated-tls -D__GXX_TYPEINFO_EQUALITY_INLINE=0)
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-fuse-ld=lld -L${gcc_folder} -pthread")
endforeach()

# Only the headers of these packages are used, so the build machine's own will do. Clang looks there last.
file(GLOB host_packages /usr/lib/*/cmake)
list(APPEND CMAKE_PREFIX_PATH ${host_packages} /usr/lib/cmake /usr/share/cmake)
set(LLMCORE_XXHASH_INCLUDE_DIR /usr/include CACHE PATH "")
if(EXISTS /usr/include/vulkan)
  set(LLMCORE_VULKAN_INCLUDE /usr/include CACHE PATH "")
endif()

set(LLMCORE_GOOGLETEST_SOURCE /usr/src/googletest CACHE PATH "")
