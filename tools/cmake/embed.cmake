# Builds files into a program. Included, it defines llmcore_embed; run as a script, it writes one source.

if(CMAKE_SCRIPT_MODE_FILE)
  # With the digest in it, the source changes whenever the file does.
  file(SHA256 ${INPUT} DIGEST)
  configure_file(${CMAKE_CURRENT_LIST_DIR}/embedded.cpp.in ${OUTPUT} @ONLY)
  file(TOUCH ${OUTPUT})
  return()
endif()

# Defines `std::span<const std::byte> llmcore::embedded::NAME()` in TARGET, holding the bytes of FILE.
function(llmcore_embed target name file)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/embedded/${name}.cpp)
  add_custom_command(OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DNAME=${name} -DINPUT=${file} -DOUTPUT=${output}
            -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    DEPENDS ${file} ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    COMMENT "Embedding ${name}" VERBATIM)
  target_sources(${target} PRIVATE ${output})
endfunction()
