# Builds the adapter as a module, with ggml from GGML_SOURCE or else an installed one. bench/compare runs this.
cmake_minimum_required(VERSION 3.21)
project(llmcore_ggml_peer C CXX)

set(BUILD_SHARED_LIBS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(GGML_SOURCE)
  add_subdirectory(${GGML_SOURCE} ggml EXCLUDE_FROM_ALL)
else()
  find_library(GGML_LIBRARY ggml REQUIRED)
  find_library(GGML_BASE_LIBRARY ggml-base REQUIRED)
  find_path(GGML_HEADERS ggml.h REQUIRED)
  add_library(ggml INTERFACE)
  target_include_directories(ggml INTERFACE ${GGML_HEADERS})
  target_link_libraries(ggml INTERFACE ${GGML_LIBRARY} ${GGML_BASE_LIBRARY})
endif()

add_library(adapter MODULE adapter.cpp)
set_target_properties(adapter PROPERTIES PREFIX "" SUFFIX ".so" CXX_VISIBILITY_PRESET hidden)
target_compile_features(adapter PRIVATE cxx_std_20)
target_link_libraries(adapter PRIVATE ggml)
# Two builds of ggml in one process must each call their own functions.
target_link_options(adapter PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>)
