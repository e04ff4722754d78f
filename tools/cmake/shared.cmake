# The C interface as a shared library, which exports nothing else.

add_library(llmcore_shared SHARED $<TARGET_OBJECTS:llmcore_c>)
add_library(llmcore::shared ALIAS llmcore_shared)
# A name of its own, so that -lllmcore still finds the static library, which also serves C++.
set_target_properties(llmcore_shared PROPERTIES OUTPUT_NAME llmcore_c EXPORT_NAME shared LINKER_LANGUAGE CXX
                      VERSION ${PROJECT_VERSION} SOVERSION 1)
target_include_directories(llmcore_shared INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(llmcore_shared PRIVATE llmcore)
if(APPLE)
  target_link_options(llmcore_shared PRIVATE "LINKER:-exported_symbol,_llmcore_*")
elseif(WIN32)
  # The exports are the functions that the header declares.
  set(header ${PROJECT_SOURCE_DIR}/include/llmcore/llmcore.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
  file(READ ${header} declarations)
  string(REGEX MATCHALL "\n[a-z][a-z0-9_ *]* llmcore_[a-z0-9_]+\\(" functions "${declarations}")
  list(TRANSFORM functions REPLACE ".* (llmcore_[a-z0-9_]+)\\($" "\\1")
  list(JOIN functions "\n  " functions)
  file(CONFIGURE OUTPUT llmcore_c.def CONTENT "LIBRARY llmcore_c.dll\nEXPORTS\n  @functions@\n" @ONLY)
  target_sources(llmcore_shared PRIVATE ${PROJECT_BINARY_DIR}/llmcore_c.def)
  target_link_options(llmcore_shared PRIVATE -static)
  # Names that both MSVC's linker and MinGW's look for.
  set_target_properties(llmcore_shared PROPERTIES PREFIX "" IMPORT_PREFIX "" IMPORT_SUFFIX .lib)
else()
  file(CONFIGURE OUTPUT exports.map CONTENT "{ global: llmcore_*; local: *; };\n")
  target_link_options(llmcore_shared PRIVATE "LINKER:--version-script=${PROJECT_BINARY_DIR}/exports.map")
endif()
