# Builds files into a program. Included, it defines llmcore_embed; run as a script, it converts one file.

if(CMAKE_SCRIPT_MODE_FILE)
  file(READ ${INPUT} digits HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" literal "${digits}")
  file(WRITE ${OUTPUT}
    "#include <cstddef>\n#include <span>\n"
    "#pragma GCC diagnostic ignored \"-Woverlength-strings\"\n"
    "namespace llmcore::embedded {\n"
    "std::span<const std::byte> ${NAME}() {\n"
    "  alignas(64) static const char bytes[] = \"${literal}\";\n"
    "  return std::as_bytes(std::span(bytes, sizeof bytes - 1));\n"
    "}\n}\n")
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
