# The reference walker as a host may build it: without the library, and with every flag that could change its bits.
add_executable(test_quant_headers_only ${CMAKE_CURRENT_LIST_DIR}/headers_only/main.cpp)
target_compile_features(test_quant_headers_only PRIVATE cxx_std_20)
target_include_directories(test_quant_headers_only PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_compile_options(test_quant_headers_only PRIVATE -O2 -ffast-math -fno-exceptions -fno-rtti)
target_link_options(test_quant_headers_only PRIVATE -ffast-math $<$<PLATFORM_ID:Windows>:-static>)
add_test(NAME quant_headers_only COMMAND test_quant_headers_only)
set_tests_properties(quant_headers_only PROPERTIES LABELS quant)
