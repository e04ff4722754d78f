# Fails unless DLL exports exactly the llmcore_* functions that LIBRARY defines, and it and the PROGRAMS need only
# DLLs that are part of Windows. NM and OBJDUMP are the tools to run.
cmake_minimum_required(VERSION 3.21)

execute_process(COMMAND ${NM} -g --defined-only ${LIBRARY} OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " T llmcore_[a-z0-9_]+" defined "${symbols}")
list(TRANSFORM defined REPLACE " T " "")
list(SORT defined)

execute_process(COMMAND ${OBJDUMP} -p ${DLL} OUTPUT_VARIABLE headers COMMAND_ERROR_IS_FATAL ANY)
# The table of names, as LLVM's objdump and as GNU's heads it.
string(REGEX MATCH "(Ordinal +RVA +Name|Name Pointer. Table)[^\n]*(\n[ \t][^\n]*)+" table "${headers}")
string(REGEX MATCHALL "\n[^\n]*[] ] [A-Za-z_][^ \n]*" exported "${table}")
list(TRANSFORM exported REPLACE "^\n.* " "")
list(SORT exported)
if(NOT defined OR NOT exported STREQUAL defined)
  message(FATAL_ERROR "${DLL} exports\n  ${exported}\nbut the C interface is\n  ${defined}")
endif()

foreach(file ${DLL} ${PROGRAMS})
  execute_process(COMMAND ${OBJDUMP} -p ${file} OUTPUT_VARIABLE headers COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "DLL Name: [^\n]+" imports "${headers}")
  list(TRANSFORM imports TOLOWER)
  list(FILTER imports EXCLUDE REGEX " (kernel32|advapi32|msvcrt|ucrtbase|api-ms-win-.*)\\.dll$")
  if(imports OR NOT headers MATCHES "DLL Name: KERNEL32")
    message(FATAL_ERROR "${file} needs more than Windows has: ${imports}")
  endif()
endforeach()
