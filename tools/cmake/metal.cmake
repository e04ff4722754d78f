# Translates the plain shaders to MSL, and adds the Metal device on macOS. Run as a script, it translates one.

if(CMAKE_SCRIPT_MODE_FILE)
  execute_process(COMMAND ${SPIRV_CROSS} --msl --msl-version 20300 --msl-decoration-binding ${INPUT}
                  OUTPUT_VARIABLE source COMMAND_ERROR_IS_FATAL ANY)
  # spirv-cross writes a `precise` product as an fma that adds 0, which turns -0 into 0. Adding -0 does not.
  string(REPLACE "fma(l, r, T(0))" "fma(l, r, T(-0.0))" source "${source}")
  # It also asks for the fast min and max, which no option turns off and which are undefined for infinities.
  string(REPLACE "fast::" "" source "${source}")
  # Its `precise` arithmetic is left unoptimised to resist fast math. That is off, and Apple's compiler is
  # reported to miscompile such functions.
  string(REPLACE "[[clang::optnone]] " "" source "${source}")
  file(WRITE ${OUTPUT} "${source}")
  return()
endif()

set(LLMCORE_METAL AUTO CACHE STRING "Build the Metal backend: ON, OFF, or AUTO for on macOS")
set_property(CACHE LLMCORE_METAL PROPERTY STRINGS AUTO ON OFF)

find_program(LLMCORE_SPIRV_CROSS spirv-cross HINTS $ENV{VULKAN_SDK}/bin DOC "The translator of SPIR-V to MSL")

# Embeds the MSL of every plain shader in TARGET.
function(llmcore_embed_msl target)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/msl)
  file(MAKE_DIRECTORY ${folder})
  file(GLOB sources CONFIGURE_DEPENDS ${LLMCORE_SHADER_SOURCES}/*)
  foreach(name ${LLMCORE_PLAIN_SHADERS})
    llmcore_shader_command(compile ${name})
    # Not optimised, so that Metal's messages and profiles show the names of the source.
    add_custom_command(OUTPUT ${folder}/${name}.msl
      COMMAND ${compile} -o ${folder}/${name}.spv
      COMMAND ${CMAKE_COMMAND} -DSPIRV_CROSS=${LLMCORE_SPIRV_CROSS} -DINPUT=${folder}/${name}.spv
              -DOUTPUT=${folder}/${name}.msl -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
      DEPENDS ${sources} ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
      COMMENT "Translating the shader ${name} to MSL" VERBATIM)
  endforeach()
  llmcore_embed_shaders(${target} metal ${folder} msl ${LLMCORE_PLAIN_SHADERS})
endfunction()

function(llmcore_add_metal)
  if(NOT CMAKE_SYSTEM_NAME STREQUAL Darwin)
    if(NOT LLMCORE_METAL STREQUAL AUTO)
      message(FATAL_ERROR "llmcore's Metal backend needs macOS")
    endif()
    return()
  endif()
  if(NOT LLMCORE_GLSLC OR NOT LLMCORE_SPIRV_CROSS)
    message(FATAL_ERROR "llmcore's Metal backend needs glslc and spirv-cross. "
                        "Install shaderc and spirv-cross (Homebrew), or set LLMCORE_METAL=OFF.")
  endif()
  # Nothing is linked: the framework is opened at run time.
  llmcore_add_part(metal src/gpu/metal/*.cpp)
  llmcore_embed_msl(llmcore_metal)
  target_compile_definitions(llmcore_gpu PRIVATE LLMCORE_HAS_METAL)
endfunction()

if(LLMCORE_METAL)
  llmcore_add_metal()
endif()
