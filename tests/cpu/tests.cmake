# Code built with wide instructions must not be able to stand in for the plain copy of a shared function.
foreach(isa avx2 avx512 neon)
  if(TARGET llmcore_${isa} AND CMAKE_NM)
    add_test(NAME cpu_symbols_${isa}
             COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DISA=${isa} "-DOBJECTS=$<TARGET_OBJECTS:llmcore_${isa}>"
                     -P ${CMAKE_CURRENT_LIST_DIR}/check_symbols.cmake)
    set_tests_properties(cpu_symbols_${isa} PROPERTIES LABELS cpu)
  endif()
endforeach()
