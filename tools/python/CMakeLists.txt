cmake_minimum_required(VERSION 3.21)
project(llmcore_python LANGUAGES CXX)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
add_subdirectory(../.. llmcore EXCLUDE_FROM_ALL)

nanobind_add_module(_llmcore NB_SUPPRESS_WARNINGS module.cpp)
target_link_libraries(_llmcore PRIVATE llmcore::llmcore)
target_compile_options(_llmcore PRIVATE -Wall -Wextra $<$<BOOL:${LLMCORE_WERROR}>:-Werror>)
target_link_options(_llmcore PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>)
nanobind_add_stub(llmcore_stub MODULE _llmcore OUTPUT _llmcore.pyi PYTHON_PATH $<TARGET_FILE_DIR:_llmcore>
                  MARKER_FILE py.typed DEPENDS _llmcore)

install(TARGETS _llmcore LIBRARY DESTINATION llmcore)
install(FILES ${PROJECT_BINARY_DIR}/_llmcore.pyi ${PROJECT_BINARY_DIR}/py.typed DESTINATION llmcore)
