# The replay runs everywhere. The fuzzer needs Clang and an instrumented library: see tools/fuzz.

add_library(fuzz_targets OBJECT fuzz/targets.cpp)
add_executable(test_fuzz fuzz/replay_test.cpp)
target_link_libraries(fuzz_targets PUBLIC test_support)
target_link_libraries(test_fuzz PRIVATE fuzz_targets GTest::gmock_main)
if(LLMCORE_CLI)
  target_link_libraries(fuzz_targets PUBLIC llmcore_tokenizer)
  target_compile_definitions(fuzz_targets PRIVATE LLMCORE_FUZZ_TOKENIZERS)
endif()
llmcore_optimize(fuzz_targets 0)
llmcore_optimize(test_fuzz 0)
add_test(NAME fuzz COMMAND test_fuzz --gtest_brief=1)

if(CMAKE_CXX_FLAGS MATCHES fuzzer-no-link)
  add_executable(fuzzer EXCLUDE_FROM_ALL fuzz/fuzzer.cpp)
  target_link_libraries(fuzzer PRIVATE fuzz_targets)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
endif()
