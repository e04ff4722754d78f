# A relocatable package for find_package and pkg-config, and CPack's archives of it.

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/llmcore)

# A C compiler does not link the C++ runtime by itself.
set(cxx_runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(FILTER cxx_runtime INCLUDE REGEX "^(stdc\\+\\+|c\\+\\+|m)$")
list(REMOVE_DUPLICATES cxx_runtime)
foreach(library ${cxx_runtime})
  target_link_libraries(llmcore INTERFACE $<INSTALL_INTERFACE:$<$<LINK_LANGUAGE:C>:${library}>>)
endforeach()

install(TARGETS llmcore EXPORT llmcore-targets)
if(LLMCORE_SHARED)
  install(TARGETS llmcore_shared EXPORT llmcore-targets)
  if(WIN32)
    install(FILES ${PROJECT_BINARY_DIR}/llmcore_c.def TYPE LIB)
  endif()
endif()
install(DIRECTORY include/llmcore TYPE INCLUDE)
install(FILES README.md LICENSE TYPE DOC)
install(DIRECTORY docs TYPE DOC)
if(LLMCORE_CLI)
  install(TARGETS llmcore_cli)
endif()

install(EXPORT llmcore-targets NAMESPACE llmcore:: DESTINATION ${package_folder})
# Every release keeps the earlier ones' API.
write_basic_package_version_file(llmcore-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES tools/cmake/llmcore-config.cmake ${PROJECT_BINARY_DIR}/llmcore-config-version.cmake
        DESTINATION ${package_folder})

file(RELATIVE_PATH includes_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
string(JOIN " -l" libraries -pthread ${CMAKE_DL_LIBS} ${cxx_runtime})
configure_file(tools/cmake/llmcore.pc.in llmcore.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/llmcore.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  if(CMAKE_SYSTEM_NAME STREQUAL Linux)
    list(APPEND CPACK_GENERATOR DEB)
  endif()
  set(CPACK_PACKAGE_CONTACT "The llmcore authors")
  set(CPACK_PACKAGE_VENDOR "The llmcore authors")
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS libvulkan1)
  include(CPack)
endif()
