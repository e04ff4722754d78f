# The settings that all of the project's own code is compiled with, and the parts of the library.

add_library(llmcore_settings INTERFACE)
target_compile_features(llmcore_settings INTERFACE cxx_std_20)
target_include_directories(llmcore_settings INTERFACE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
# Only fmt's headers are used: src/base/text.cpp compiles the rest, in a namespace of its own.
target_include_directories(llmcore_settings SYSTEM INTERFACE
  $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
# Results are specified to the bit, whatever flags a parent project has set.
target_compile_options(llmcore_settings INTERFACE
  -fno-fast-math -ffp-contract=off -fno-math-errno -fexceptions
  -Wall -Wextra -Wpedantic -Wshadow -Wnon-virtual-dtor $<$<BOOL:${LLMCORE_WERROR}>:-Werror>
  # GCC 12 reports overlaps in std::string's operator+ that cannot happen (its bug 105651).
  $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict -Wno-psabi>)

# Sets the optimisation level of TARGET in release builds. Code off the hot path compiles faster at a low one.
function(llmcore_optimize target level)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O${level}>)
endfunction()

# Lists the C++ sources directly in FOLDER.
function(llmcore_glob variable folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# Compiles the sources in FOLDER as the object library llmcore_NAME, and puts them into the library.
function(llmcore_add_part name folder)
  llmcore_glob(sources ${PROJECT_SOURCE_DIR}/${folder})
  if(NOT sources)
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/empty.cpp CONTENT "")
    set(sources ${PROJECT_BINARY_DIR}/empty.cpp)
  endif()
  add_library(llmcore_${name} OBJECT ${sources})
  set_target_properties(llmcore_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_options(llmcore_${name} PRIVATE $<$<PLATFORM_ID:Linux>:-fno-semantic-interposition>)
  target_link_libraries(llmcore_${name} PRIVATE llmcore_settings)
  llmcore_optimize(llmcore_${name} 2)
  target_sources(llmcore PRIVATE $<TARGET_OBJECTS:llmcore_${name}>)
endfunction()
