# The plug-in's operations beside ggml's own. tests/ggml/check builds this for each llama.cpp.
cmake_minimum_required(VERSION 3.21)
project(llmcore_ggml_tests CXX)

find_package(GTest REQUIRED)
find_package(Threads REQUIRED)
find_library(GGML_LIBRARY ggml REQUIRED)
find_library(GGML_BASE_LIBRARY ggml-base REQUIRED)

add_executable(test_operations operations_test.cpp)
target_compile_features(test_operations PRIVATE cxx_std_20)
target_compile_options(test_operations PRIVATE -Wall -Wextra)
target_include_directories(test_operations SYSTEM PRIVATE ${GGML_HEADERS})
target_link_libraries(test_operations PRIVATE ${GGML_LIBRARY} ${GGML_BASE_LIBRARY} GTest::gtest Threads::Threads)
# A prebuilt ggml may need a newer C++ library than the compiler's, and then brings it along.
target_link_options(test_operations PRIVATE LINKER:--allow-shlib-undefined)
