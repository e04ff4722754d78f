# Compiles the shaders to SPIR-V, and adds the Vulkan device where its headers and glslc are found.

set(LLMCORE_VULKAN AUTO CACHE STRING "Build the Vulkan backend: ON, OFF, or AUTO for wherever it can be")
set_property(CACHE LLMCORE_VULKAN PROPERTY STRINGS AUTO ON OFF)

find_program(LLMCORE_GLSLC glslc HINTS $ENV{VULKAN_SDK}/bin DOC "The GLSL compiler")

set(LLMCORE_SHADER_SOURCES ${PROJECT_SOURCE_DIR}/src/gpu/shaders)
set(LLMCORE_SHADER_OUTPUT ${PROJECT_BINARY_DIR}/shaders)

# The shaders that need no optional feature, which every GPU API builds.
set(LLMCORE_PLAIN_SHADERS
  attention attention_inputs batch_experts choose_experts copy_rows gather join_phases merge_attention norm
  product reorder score_targets shift_inputs softmax sum_experts summarize_logits)

# A shader is NAME.comp, unless it is listed here as a variant of another source.
set(LLMCORE_VARIANT_product_dot product -DINTEGER_DOT)
foreach(name attention_matrix product_matrix)
  set(LLMCORE_VARIANT_${name}_khr ${name})
  set(LLMCORE_VARIANT_${name}_nv ${name} -DNV_MATRICES)
endforeach()

# Sets VARIABLE to the command that compiles shader NAME, but for its output.
function(llmcore_shader_command variable name)
  set(flags ${LLMCORE_VARIANT_${name}})
  set(source ${name})
  if(flags)
    list(POP_FRONT flags source)
  endif()
  set(${variable} ${LLMCORE_GLSLC} --target-env=vulkan1.2 ${flags} ${LLMCORE_SHADER_SOURCES}/${source}.comp
      PARENT_SCOPE)
endfunction()

# Adds the rule for ${LLMCORE_SHADER_OUTPUT}/NAME.spv.
function(llmcore_add_shader name)
  llmcore_shader_command(command ${name})
  file(GLOB sources CONFIGURE_DEPENDS ${LLMCORE_SHADER_SOURCES}/*)
  file(MAKE_DIRECTORY ${LLMCORE_SHADER_OUTPUT})
  add_custom_command(OUTPUT ${LLMCORE_SHADER_OUTPUT}/${name}.spv
    COMMAND ${command} -O -o ${LLMCORE_SHADER_OUTPUT}/${name}.spv
    DEPENDS ${sources} COMMENT "Compiling the shader ${name}" VERBATIM)
endfunction()

# Appends the names after EXTENSION to the list VARIABLE if this glslc knows that GLSL extension.
function(llmcore_optional_shaders variable extension)
  set(probe ${PROJECT_BINARY_DIR}/CMakeFiles/${extension}.comp)
  file(WRITE ${probe} "#version 460\n#extension ${extension} : require\nvoid main() {}\n")
  execute_process(COMMAND ${LLMCORE_GLSLC} --target-env=vulkan1.2 ${probe} -o ${probe}.spv
                  RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET)
  if(status EQUAL 0)
    set(${variable} ${${variable}} ${ARGN} PARENT_SCOPE)
  else()
    message(STATUS "llmcore: glslc lacks ${extension}, so these shaders are left out: ${ARGN}")
  endif()
endfunction()

# Embeds FOLDER/NAME.SUFFIX for each NAME after SUFFIX, and defines llmcore::gpu::API::SUFFIX(name) to find them.
function(llmcore_embed_shaders target api folder suffix)
  foreach(name ${ARGN})
    llmcore_embed(${target} ${name}_${suffix} ${folder}/${name}.${suffix})
    string(APPEND declarations "std::span<const std::byte> ${name}_${suffix}();\n")
    string(APPEND cases "  if (name == \"${name}\") return embedded::${name}_${suffix}();\n")
  endforeach()
  set(index ${PROJECT_BINARY_DIR}/embedded/${api}_shaders.cpp)
  file(CONFIGURE OUTPUT ${index} CONTENT [[
#include <cstddef>
#include <span>
#include <string_view>
namespace llmcore::embedded {
@declarations@}
namespace llmcore::gpu::@api@ {
std::span<const std::byte> @suffix@(std::string_view name) {
@cases@  return {};
}
}
]] @ONLY)
  target_sources(${target} PRIVATE ${index})
endfunction()

function(llmcore_add_vulkan)
  # Only the headers are needed: the loader is opened at run time.
  find_path(LLMCORE_VULKAN_INCLUDE vulkan/vulkan_raii.hpp HINTS $ENV{VULKAN_SDK}/include DOC "Vulkan-Hpp")
  if(NOT LLMCORE_VULKAN_INCLUDE OR NOT LLMCORE_GLSLC)
    set(advice "needs libvulkan-dev and glslc (Debian, Ubuntu), or vulkan-headers and shaderc (Homebrew)")
    if(NOT LLMCORE_VULKAN STREQUAL AUTO)
      message(FATAL_ERROR "llmcore's Vulkan backend ${advice}")
    endif()
    message(STATUS "llmcore: building without Vulkan, which ${advice}")
    return()
  endif()

  set(shaders ${LLMCORE_PLAIN_SHADERS} to_halves)
  llmcore_optional_shaders(shaders GL_EXT_spirv_intrinsics product_dot)
  llmcore_optional_shaders(shaders GL_KHR_cooperative_matrix attention_matrix_khr product_matrix_khr)
  llmcore_optional_shaders(shaders GL_NV_cooperative_matrix attention_matrix_nv product_matrix_nv)
  foreach(name ${shaders})
    llmcore_add_shader(${name})
  endforeach()

  llmcore_add_part(vulkan src/gpu/vulkan/*.cpp)
  llmcore_optimize(llmcore_vulkan 1)
  target_include_directories(llmcore_vulkan SYSTEM PRIVATE ${LLMCORE_VULKAN_INCLUDE})
  llmcore_embed_shaders(llmcore_vulkan vulkan ${LLMCORE_SHADER_OUTPUT} spv ${shaders})
  target_compile_definitions(llmcore_gpu PRIVATE LLMCORE_HAS_VULKAN)
endfunction()

if(LLMCORE_VULKAN)
  llmcore_add_vulkan()
endif()
