# How llmcore configures inside other people's projects. Nothing is compiled.
cmake_minimum_required(VERSION 3.21)

file(WRITE ${WORK}/CMakeLists.txt
  "cmake_minimum_required(VERSION 3.21)\nproject(parent CXX)\nadd_subdirectory(\"${ROOT}\" llmcore)\n")

# Expects that the parent project with these options gets the library optimised, or not.
function(expect_optimised expected build_type flags)
  execute_process(COMMAND ${CMAKE_COMMAND} -S ${WORK} -B ${WORK}/build -DCMAKE_CXX_COMPILER=${COMPILER}
    -DCMAKE_EXPORT_COMPILE_COMMANDS=ON -DLLMCORE_VULKAN=OFF -DLLMCORE_METAL=OFF
    -DCMAKE_BUILD_TYPE=${build_type} -DCMAKE_CXX_FLAGS=${flags} OUTPUT_QUIET COMMAND_ERROR_IS_FATAL ANY)
  file(STRINGS ${WORK}/build/compile_commands.json commands REGEX "\"command\":")
  list(LENGTH commands all)
  list(FILTER commands INCLUDE REGEX " -O[23] ")
  list(LENGTH commands optimised)
  if(all EQUAL 0 OR (expected AND NOT optimised EQUAL all) OR (NOT expected AND optimised GREATER 0))
    message(FATAL_ERROR "With build type '${build_type}' and flags '${flags}', ${optimised} of ${all} are optimised.")
  endif()
endfunction()

expect_optimised(TRUE "" "")
expect_optimised(FALSE Debug "")
expect_optimised(FALSE "" -Og)

# An Intel Mac's library, built on Apple Silicon.
set(APPLE TRUE)
set(CMAKE_SYSTEM_PROCESSOR arm64)
set(CMAKE_OSX_ARCHITECTURES x86_64)
include(${ROOT}/tools/cmake/architecture.cmake)
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  message(FATAL_ERROR "A build for x86_64 gets the kernels of ${CMAKE_SYSTEM_PROCESSOR}.")
endif()

execute_process(COMMAND ${CMAKE_COMMAND} -DAPPLE=TRUE "-DCMAKE_OSX_ARCHITECTURES=arm64;x86_64"
  -P ${ROOT}/tools/cmake/architecture.cmake ERROR_VARIABLE refusal)
if(NOT refusal MATCHES lipo)
  message(FATAL_ERROR "A universal build is not refused: ${refusal}")
endif()
