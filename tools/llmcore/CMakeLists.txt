llmcore_glob(commands ${CMAKE_CURRENT_SOURCE_DIR})
llmcore_glob(support ${CMAKE_CURRENT_SOURCE_DIR}/support)

add_executable(llmcore_cli ${commands} ${support})
set_target_properties(llmcore_cli PROPERTIES OUTPUT_NAME llmcore RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_include_directories(llmcore_cli PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(llmcore_cli PRIVATE llmcore llmcore_settings)
llmcore_optimize(llmcore_cli 1)
llmcore_unite(llmcore_cli)

# The demo model, and what `selftest` checks against.
set(fixtures ${PROJECT_SOURCE_DIR}/tests/fixtures)
llmcore_embed(llmcore_cli demo_model ${fixtures}/scorer/demo.safetensors)
llmcore_embed(llmcore_cli golden_scores ${fixtures}/scorer/demo.jsonl)
llmcore_embed(llmcore_cli golden_blocks ${fixtures}/quant/blocks.gguf)
