add_executable(test_awkward_host ${CMAKE_CURRENT_LIST_DIR}/awkward_host.cpp)
target_include_directories(test_awkward_host PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(test_awkward_host PRIVATE llmcore llmcore_settings)
llmcore_optimize(test_awkward_host 0)
foreach(mode floats exit fork)
  add_test(NAME host_${mode} COMMAND test_awkward_host ${PROJECT_SOURCE_DIR}/tests/fixtures ${mode})
  set_tests_properties(host_${mode} PROPERTIES LABELS hosts TIMEOUT 600)
endforeach()
# A child leaves its parent's threads alone, which is a leak by design.
set_tests_properties(host_fork PROPERTIES ENVIRONMENT ASAN_OPTIONS=detect_leaks=0 SKIP_REGULAR_EXPRESSION Skipped:)

if(NOT CMAKE_CROSSCOMPILING)
  add_test(NAME host_projects COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}
    -DWORK=${CMAKE_CURRENT_BINARY_DIR}/parent_project -DCOMPILER=${CMAKE_CXX_COMPILER}
    -P ${CMAKE_CURRENT_LIST_DIR}/check_projects.cmake)
  set_tests_properties(host_projects PROPERTIES LABELS hosts)
endif()
