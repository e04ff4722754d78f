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
else()
  file(CONFIGURE OUTPUT exports.map CONTENT "{ global: llmcore_*; local: *; };\n")
  target_link_options(llmcore_shared PRIVATE "LINKER:--version-script=${PROJECT_BINARY_DIR}/exports.map")
endif()
