# The plug-in for llama.cpp. tools/ggml/build sets the three LLMCORE_GGML_ variables.

llmcore_glob(sources ${CMAKE_CURRENT_SOURCE_DIR})
add_library(llmcore_ggml MODULE EXCLUDE_FROM_ALL ${sources})
set_target_properties(llmcore_ggml PROPERTIES OUTPUT_NAME ggml-llmcore LIBRARY_OUTPUT_DIRECTORY ${LLMCORE_GGML_OUTPUT}
                      CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_compile_definitions(llmcore_ggml PRIVATE LLMCORE_GGML_VERSION="${LLMCORE_GGML_VERSION}")
target_include_directories(llmcore_ggml SYSTEM PRIVATE ${LLMCORE_GGML_HEADERS})
target_compile_options(llmcore_ggml PRIVATE -Wall -Wextra $<$<BOOL:${LLMCORE_WERROR}>:-Werror>)
llmcore_optimize(llmcore_ggml 2)
llmcore_unite(llmcore_ggml)
# ggml is not linked: the plug-in must call the one that loads it. That one keeps pointers to it for good.
target_link_libraries(llmcore_ggml PRIVATE llmcore)
target_link_options(llmcore_ggml PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
