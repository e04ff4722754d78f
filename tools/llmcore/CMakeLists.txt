llmcore_glob(commands ${CMAKE_CURRENT_SOURCE_DIR})
llmcore_glob(support ${CMAKE_CURRENT_SOURCE_DIR}/support)

llmcore_glob(tokenizer ${CMAKE_CURRENT_SOURCE_DIR}/tokenizer)
add_library(llmcore_tokenizer STATIC ${tokenizer})
target_include_directories(llmcore_tokenizer PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(llmcore_tokenizer PRIVATE llmcore llmcore_settings)
llmcore_link_system_library(llmcore_tokenizer pcre2-8 pcre2.h libpcre2-dev pcre2)
llmcore_link_system_library(llmcore_tokenizer utf8proc utf8proc.h libutf8proc-dev utf8proc)
llmcore_optimize(llmcore_tokenizer 2)

add_executable(llmcore_cli ${commands} ${support})
set_target_properties(llmcore_cli PROPERTIES OUTPUT_NAME llmcore RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(llmcore_cli PRIVATE llmcore_tokenizer llmcore llmcore_settings)
llmcore_optimize(llmcore_cli 1)
llmcore_unite(llmcore_cli llmcore_tokenizer)

# The demo model, and what `selftest` checks against.
set(fixtures ${PROJECT_SOURCE_DIR}/tests/fixtures)
llmcore_embed(llmcore_cli demo_model ${fixtures}/scorer/demo.safetensors)
llmcore_embed(llmcore_cli golden_scores ${fixtures}/scorer/demo.jsonl)
llmcore_embed(llmcore_cli golden_blocks ${fixtures}/quant/blocks.gguf)
