set(LLMCORE_GOOGLETEST_SOURCE "" CACHE PATH "GoogleTest's source, to build it rather than find it")
if(LLMCORE_GOOGLETEST_SOURCE)
  set(INSTALL_GTEST OFF)
  set(CMAKE_CXX_FLAGS_RELEASE -DNDEBUG)
  add_subdirectory(${LLMCORE_GOOGLETEST_SOURCE} googletest EXCLUDE_FROM_ALL)
else()
  llmcore_require(GTest "libgtest-dev and libgmock-dev" googletest)
endif()

llmcore_glob(support ${CMAKE_CURRENT_SOURCE_DIR}/support)
add_library(test_support STATIC ${support})
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_support PUBLIC llmcore llmcore_settings GTest::gmock)
llmcore_optimize(test_support 1)
# Only locations.cpp holds paths, so that nothing else is rebuilt when the checkout moves.
set_source_files_properties(support/locations.cpp PROPERTIES COMPILE_DEFINITIONS
  "LLMCORE_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\";LLMCORE_BINARY_DIR=\"${PROJECT_BINARY_DIR}\"")

# Builds the sources in tests/PART as the program test_PART, labelled PART.
function(llmcore_add_tests part)
  llmcore_glob(sources ${PROJECT_SOURCE_DIR}/tests/${part})
  add_executable(test_${part} ${sources})
  target_link_libraries(test_${part} PRIVATE test_support GTest::gmock_main)
  llmcore_optimize(test_${part} 0)
  llmcore_precompile(test_${part} tests <gtest/gtest.h> ${PROJECT_SOURCE_DIR}/src/base/error.hpp)
  add_test(NAME ${part} COMMAND test_${part} --gtest_brief=1)
  set_tests_properties(${part} PROPERTIES LABELS ${part})
endfunction()

foreach(part base quant io compute cpu gpu backend scorer engram draft docs)
  llmcore_add_tests(${part})
endforeach()
llmcore_unite(test_quant test_backend test_scorer test_engram)
# The Metal tests replace this file.
set_source_files_properties(backend/backends_under_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# The float64 references are too slow unoptimised.
set_source_files_properties(backend/reference.cpp scorer/reference.cpp PROPERTIES
                            COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)
if(LLMCORE_CLI)
  llmcore_add_tests(cli)
  add_dependencies(test_cli llmcore_cli)
  llmcore_unite(test_cli)
endif()
file(GLOB extras CONFIGURE_DEPENDS */tests.cmake)
foreach(extra ${extras})
  include(${extra})
endforeach()
