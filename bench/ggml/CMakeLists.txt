# Builds ggml from GGML_SOURCE, with the adapter, into one module. bench/compare runs this.
cmake_minimum_required(VERSION 3.21)
project(llmcore_ggml_peer C CXX)

set(BUILD_SHARED_LIBS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_subdirectory(${GGML_SOURCE} ggml EXCLUDE_FROM_ALL)

add_library(adapter MODULE adapter.cpp)
set_target_properties(adapter PROPERTIES PREFIX "" SUFFIX ".so" CXX_VISIBILITY_PRESET hidden)
target_compile_features(adapter PRIVATE cxx_std_20)
target_link_libraries(adapter PRIVATE ggml)
# Two builds of ggml in one process must each call their own functions.
target_link_options(adapter PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>)
