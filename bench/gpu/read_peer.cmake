# The shader of the peer `read`, which runs on Vulkan only.
if(TARGET llmcore_vulkan)
  set(read_shader ${CMAKE_CURRENT_BINARY_DIR}/read.spv)
  add_custom_command(OUTPUT ${read_shader}
    COMMAND ${LLMCORE_GLSLC} --target-env=vulkan1.2 -O ${CMAKE_CURRENT_LIST_DIR}/read.comp -o ${read_shader}
    DEPENDS ${CMAKE_CURRENT_LIST_DIR}/read.comp VERBATIM)
  llmcore_embed(bench_gpu read_spv ${read_shader})
  target_compile_definitions(bench_gpu PRIVATE LLMCORE_HAS_VULKAN)
endif()
