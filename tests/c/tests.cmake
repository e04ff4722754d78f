enable_language(C)
# llmcore_add_c_host(NAME LIBRARY)
function(llmcore_add_c_host name library)
  add_executable(test_${name} ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/host.c)
  set_target_properties(test_${name} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF LINKER_LANGUAGE CXX)
  target_compile_options(test_${name} PRIVATE -Wall -Wextra -Wpedantic $<$<BOOL:${LLMCORE_WERROR}>:-Werror>)
  target_link_libraries(test_${name} PRIVATE ${library} m)
  target_link_options(test_${name} PRIVATE $<$<PLATFORM_ID:Windows>:-static>)
  add_test(NAME ${name} COMMAND test_${name} ${PROJECT_SOURCE_DIR}/tests/fixtures)
  set_tests_properties(${name} PROPERTIES LABELS c)
endfunction()

llmcore_add_c_host(c llmcore)
if(LLMCORE_SHARED)
  llmcore_add_c_host(c_shared llmcore::shared)
endif()
if(LLMCORE_SHARED AND WIN32)
  # Windows looks for a DLL beside the program.
  set_target_properties(test_c_shared PROPERTIES RUNTIME_OUTPUT_DIRECTORY $<TARGET_FILE_DIR:llmcore_shared>)
  add_test(NAME c_exports COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DOBJDUMP=${CMAKE_OBJDUMP}
    -DLIBRARY=$<TARGET_FILE:llmcore> -DDLL=$<TARGET_FILE:llmcore_shared>
    -DPROGRAMS=$<$<BOOL:${LLMCORE_CLI}>:${PROJECT_BINARY_DIR}/llmcore.exe> -P ${CMAKE_CURRENT_LIST_DIR}/check_dll.cmake)
  set_tests_properties(c_exports PROPERTIES LABELS c)
elseif(LLMCORE_SHARED)
  add_test(NAME c_exports COMMAND sh -c
    "\"$0\" -D --defined-only \"$1\" > exports && grep -q ' llmcore_version$' exports && ! grep -v ' llmcore_[a-z_]*$' exports"
    ${CMAKE_NM} $<TARGET_FILE:llmcore_shared>)
  set_tests_properties(c_exports PROPERTIES LABELS c DISABLED $<BOOL:${APPLE}>)
endif()
