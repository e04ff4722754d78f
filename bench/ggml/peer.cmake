# Read after project() in the builds of llama.cpp and ik_llama.cpp (CMAKE_PROJECT_llama.cpp_INCLUDE).

# GCC 12's _tile_loadconfig declares only 8 of its 64 bytes as read. The stores of the tile shapes are then
# dropped as dead, and ggml dies of an illegal instruction.
if(EXISTS /proc/cpuinfo)
  file(STRINGS /proc/cpuinfo has_amx REGEX amx_tile)
  if(has_amx)
    add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fno-tree-dse;-fno-dse>")
  endif()
endif()

# Half of the time to compile goes to code that no timing reaches: arguments, text, sampling, HTTP, and ik's
# attention for heads of other sizes than the 64 of our models.
function(leave_untimed_code_unoptimized)
  foreach(target llama-common common cpp-httplib)
    if(TARGET ${target})
      target_compile_options(${target} PRIVATE -O0)
    endif()
  endforeach()
  file(GLOB text ${CMAKE_SOURCE_DIR}/src/*.cpp)
  list(FILTER text INCLUDE REGEX "/(llama-(grammar|sampl|vocab)|unicode)[^/]*$")
  set_source_files_properties(${text} TARGET_DIRECTORY llama PROPERTIES COMPILE_OPTIONS -O0)
  file(GLOB attention ${CMAKE_SOURCE_DIR}/ggml/src/iqk/fa/*.cpp)
  list(FILTER attention EXCLUDE REGEX _64_64)
  if(attention)
    set_source_files_properties(${attention} TARGET_DIRECTORY ggml PROPERTIES COMPILE_OPTIONS -O0)
  endif()
endfunction()
cmake_language(DEFER CALL leave_untimed_code_unoptimized)

# ik's source package lacks the script that fills in its build's number and compiler, which only label results.
set(script ${CMAKE_SOURCE_DIR}/common/cmake/build-info-gen-cpp.cmake)
if(EXISTS ${CMAKE_SOURCE_DIR}/ggml/src/iqk AND NOT EXISTS ${script})
  file(WRITE ${script} "set(BUILD_NUMBER 0)\nconfigure_file(common/build-info.cpp.in common/build-info.cpp)\n")
endif()
