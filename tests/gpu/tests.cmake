# Every test that may open Vulkan runs under the validation layers, and fails on any message from them.
if(NOT TARGET llmcore_vulkan)
  return()
endif()

llmcore_glob(sources ${CMAKE_CURRENT_LIST_DIR}/vulkan)
if(TARGET llmcore_cli)
  add_dependencies(test_gpu llmcore_cli)
else()
  list(FILTER sources EXCLUDE REGEX command_test)
endif()
target_sources(test_gpu PRIVATE ${sources} ${PROJECT_SOURCE_DIR}/tests/backend/reference.cpp)
target_include_directories(test_gpu SYSTEM PRIVATE ${LLMCORE_VULKAN_INCLUDE})
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/vulkan/emitted_glsl_test.cpp
                            ${CMAKE_CURRENT_LIST_DIR}/vulkan/awkward_driver_test.cpp PROPERTIES
                            COMPILE_DEFINITIONS "LLMCORE_GLSLC=\"${LLMCORE_GLSLC}\"")

set(no_device "Vulkan: (there is no loader|there is no usable device|.*no driver is installed)")

# The common suite once more, without any optional feature of the device.
add_test(NAME vulkan_plain COMMAND test_backend --gtest_brief=1)
set_tests_properties(vulkan_plain PROPERTIES
  LABELS gpu ENVIRONMENT LLMCORE_TEST_BACKENDS=vulkan:0:plain SKIP_REGULAR_EXPRESSION ${no_device})

add_executable(gpu_at_exit ${CMAKE_CURRENT_LIST_DIR}/programs/gpu_at_exit.cpp)
target_link_libraries(gpu_at_exit PRIVATE llmcore llmcore_settings)
add_dependencies(test_gpu gpu_at_exit)
add_test(NAME vulkan_at_exit COMMAND gpu_at_exit)
set_tests_properties(vulkan_at_exit PROPERTIES LABELS gpu TIMEOUT 120 ENVIRONMENT MESA_SHADER_CACHE_DISABLE=true
  PASS_REGULAR_EXPRESSION "thread 21 43,static 21 43,(reopened 21 43|.*program is exiting.*),done"
  SKIP_REGULAR_EXPRESSION ${no_device})

find_file(LLMCORE_VALIDATION_LAYER VkLayer_khronos_validation.json
          HINTS $ENV{VULKAN_SDK} PATH_SUFFIXES share/vulkan/explicit_layer.d vulkan/explicit_layer.d)
if(NOT LLMCORE_VALIDATION_LAYER OR CMAKE_CROSSCOMPILING)
  message(STATUS "llmcore: testing without Vulkan's validation layers (vulkan-validationlayers)")
  return()
endif()
set(validation VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation
               VK_LAYER_SETTINGS_PATH=${CMAKE_CURRENT_LIST_DIR}/vk_layer_settings.txt)
foreach(test gpu backend vulkan_plain scorer)
  if(TEST ${test})
    set_property(TEST ${test} APPEND PROPERTY ENVIRONMENT ${validation})
    set_property(TEST ${test} APPEND PROPERTY FAIL_REGULAR_EXPRESSION "Validation (Error|Warning|Performance)")
  endif()
endforeach()

add_executable(missing_barrier ${CMAKE_CURRENT_LIST_DIR}/programs/missing_barrier.cpp)
target_link_libraries(missing_barrier PRIVATE llmcore llmcore_settings)
add_dependencies(test_gpu missing_barrier)
add_test(NAME vulkan_validation COMMAND missing_barrier)
set_tests_properties(vulkan_validation PROPERTIES LABELS gpu ENVIRONMENT "${validation}"
  PASS_REGULAR_EXPRESSION "Validation Error.*SYNC-HAZARD" SKIP_REGULAR_EXPRESSION ${no_device})
