llmcore_require(benchmark libbenchmark-dev google-benchmark)

llmcore_glob(support ${CMAKE_CURRENT_SOURCE_DIR}/support)
add_library(bench_support STATIC ${support})
target_include_directories(bench_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
# For quoted includes only: the script `compare` would hide the standard header of that name.
target_compile_options(bench_support PUBLIC -iquote${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(bench_support PUBLIC llmcore llmcore_settings benchmark::benchmark ${CMAKE_DL_LIBS})

foreach(suite dequant encode matmul checkpoints engram draft draft_fit score gpu model)
  llmcore_glob(sources ${CMAKE_CURRENT_SOURCE_DIR}/${suite})
  add_executable(bench_${suite} ${sources})
  target_link_libraries(bench_${suite} PRIVATE bench_support)
  # The level of the library, so that the `plain` peers get the library's own flags.
  llmcore_optimize(bench_${suite} 2)
endforeach()
include(gpu/read_peer.cmake)
