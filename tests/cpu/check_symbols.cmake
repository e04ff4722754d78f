# Fails if one of OBJECTS exports a C++ function whose name does not involve the namespace ISA. NM is the nm to run.
#
# The linker keeps any one copy of an inline function or a template. If it kept a kernel's, a processor without that
# kernel's instructions would crash in ordinary code.
cmake_minimum_required(VERSION 3.21)

string(LENGTH ${ISA} length)
set(mangled_namespace ${length}${ISA})
set(strays "")
foreach(object IN LISTS OBJECTS)
  execute_process(COMMAND ${NM} -g ${object} OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL " [TW] _?_Z[^\n]*" functions "${symbols}")
  if(NOT functions MATCHES ${mangled_namespace})
    message(FATAL_ERROR "${NM} finds no table of kernels in ${object}")
  endif()
  list(FILTER functions EXCLUDE REGEX ${mangled_namespace})
  foreach(function IN LISTS functions)
    string(APPEND strays "\n  ${object}:${function}")
  endforeach()
endforeach()
if(strays)
  message(FATAL_ERROR "Functions outside llmcore::cpu::${ISA}; inline them or move them there:${strays}")
endif()
