# The settings that all of the project's own code is compiled with, and the parts of the library.

add_library(llmcore_settings INTERFACE)
target_compile_features(llmcore_settings INTERFACE cxx_std_20)
target_include_directories(llmcore_settings INTERFACE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
# Only fmt's headers are used: src/base/text.cpp compiles the rest, in a namespace of its own.
target_include_directories(llmcore_settings SYSTEM INTERFACE
  $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>
  $<TARGET_PROPERTY:nlohmann_json::nlohmann_json,INTERFACE_INCLUDE_DIRECTORIES> ${LLMCORE_XXHASH_INCLUDE_DIR})
# Results are specified to the bit, whatever flags a parent project has set.
target_compile_options(llmcore_settings INTERFACE
  -fno-fast-math -ffp-contract=off -fno-math-errno -fexceptions
  -Wall -Wextra -Wpedantic -Wshadow -Wnon-virtual-dtor $<$<BOOL:${LLMCORE_WERROR}>:-Werror>
  # GCC 12 reports overlaps in std::string's operator+ that cannot happen (its bug 105651).
  $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict -Wno-psabi>)

if(WIN32)
  # The project's programs need none of MinGW's DLLs.
  target_link_options(llmcore_settings INTERFACE -static)
endif()

# Sets the optimisation level of TARGET in a release, and for a parent project that has chosen neither a build type
# nor a level. Code off the hot path compiles faster at a low one.
function(llmcore_optimize target level)
  if(level EQUAL 0 OR NOT (CMAKE_BUILD_TYPE OR CMAKE_CONFIGURATION_TYPES OR CMAKE_CXX_FLAGS MATCHES "(^| )-O"))
    target_compile_options(${target} PRIVATE -O${level})
  else()
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O${level}>)
  endif()
endfunction()

# Parses the standard library, and any further headers given, once for all targets that name the same GROUP.
# They must have the same flags. A compiler cache does better without.
function(llmcore_precompile target group)
  if(CMAKE_CXX_COMPILER_LAUNCHER OR NOT PROJECT_IS_TOP_LEVEL)
    return()
  endif()
  get_property(first GLOBAL PROPERTY llmcore_precompiled_${group})
  if(first)
    target_precompile_headers(${target} REUSE_FROM ${first})
    return()
  endif()
  set_property(GLOBAL PROPERTY llmcore_precompiled_${group} ${target})
  target_precompile_headers(${target} PRIVATE <algorithm> <array> <atomic> <cmath> <cstring> <functional> <map>
    <memory> <mutex> <optional> <span> <string> <variant> <vector> ${ARGN})
endfunction()

# Compiles the sources of each target as one, which about halves the work. Their private names must differ.
function(llmcore_unite)
  if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
    set_target_properties(${ARGN} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
    foreach(target IN LISTS ARGN) # GCC takes an included source for a header, and warns of its private types.
      target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
    endforeach()
  endif()
endfunction()

# Sources whose names end in posix.cpp or windows.cpp are for that system alone.
if(WIN32)
  set(LLMCORE_FOREIGN_SOURCES "posix\\.cpp$")
else()
  set(LLMCORE_FOREIGN_SOURCES "windows\\.cpp$")
endif()

# Lists the C++ sources directly in FOLDER.
function(llmcore_glob variable folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX ${LLMCORE_FOREIGN_SOURCES})
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# Compiles the sources that match the patterns as the object library llmcore_NAME, and puts them into the library.
function(llmcore_add_part name)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  list(FILTER sources EXCLUDE REGEX ${LLMCORE_FOREIGN_SOURCES})
  if(NOT ARGN MATCHES "simd\\.cpp") # Those belong to the part of each instruction set.
    list(FILTER sources EXCLUDE REGEX "\\.simd\\.cpp$")
  endif()
  add_library(llmcore_${name} OBJECT ${sources})
  set_target_properties(llmcore_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_options(llmcore_${name} PRIVATE $<$<PLATFORM_ID:Linux>:-fno-semantic-interposition>)
  target_link_libraries(llmcore_${name} PRIVATE llmcore_settings)
  llmcore_optimize(llmcore_${name} 2)
  target_sources(llmcore PRIVATE $<TARGET_OBJECTS:llmcore_${name}>)
endfunction()
