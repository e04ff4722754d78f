# Builds an adapter as a module. bench/compare runs this, with one of:
#   GGML_SOURCE                          compiles that ggml into the module
#   CMAKE_PREFIX_PATH                    uses an installed ggml
#   GGML_HEADERS and CMAKE_LIBRARY_PATH  uses a build of llama.cpp or, with IK=ON, of ik_llama.cpp
# With LLAMA=ON, and LLAMA_HEADERS unless they are installed, it adapts llama.cpp in place of ggml.
cmake_minimum_required(VERSION 3.21)
project(llmcore_ggml_peer C CXX)

set(BUILD_SHARED_LIBS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(GGML_SOURCE)
  add_subdirectory(${GGML_SOURCE} ggml EXCLUDE_FROM_ALL)
else()
  find_path(GGML_HEADERS ggml.h REQUIRED)
  find_library(GGML_LIBRARY ggml REQUIRED)
  if(NOT IK)
    find_library(GGML_BASE_LIBRARY ggml-base REQUIRED)
  endif()
  add_library(ggml INTERFACE)
  target_include_directories(ggml INTERFACE ${GGML_HEADERS})
  target_link_libraries(ggml INTERFACE ${GGML_LIBRARY} ${GGML_BASE_LIBRARY})
endif()

if(LLAMA)
  find_path(LLAMA_HEADERS llama.h REQUIRED)
  find_library(LLAMA_LIBRARY llama REQUIRED)
  add_library(adapter MODULE llama_adapter.cpp)
  target_include_directories(adapter PRIVATE ${LLAMA_HEADERS})
  target_link_libraries(adapter PRIVATE ${LLAMA_LIBRARY})
else()
  add_library(adapter MODULE $<IF:$<BOOL:${IK}>,ik_adapter.cpp,adapter.cpp>)
endif()
set_target_properties(adapter PROPERTIES PREFIX "" SUFFIX ".so" CXX_VISIBILITY_PRESET hidden)
target_compile_features(adapter PRIVATE cxx_std_20)
target_link_libraries(adapter PRIVATE ggml)
# Two builds of ggml in one process must each call their own functions.
target_link_options(adapter PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>)
