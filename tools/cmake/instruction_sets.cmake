# Compiles each *.simd.cpp once for each instruction set of the target architecture.

# The kernels see LLMCORE_ISA, their namespace, and LLMCORE_PRIMITIVES, the header of that set.
function(llmcore_add_instruction_set name)
  llmcore_add_part(${name} src/cpu/*/*.simd.cpp src/encode/*.simd.cpp)
  target_compile_definitions(llmcore_${name} PRIVATE LLMCORE_ISA=${name} LLMCORE_PRIMITIVES="cpu/simd/${name}.hpp")
  target_compile_options(llmcore_${name} PRIVATE ${ARGN})
endfunction()

llmcore_add_instruction_set(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(avx2_flags -mavx2 -mfma -mf16c -mbmi -mbmi2)
  llmcore_add_instruction_set(avx2 ${avx2_flags})
  llmcore_add_instruction_set(avx512 ${avx2_flags}
    -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni -mavx512vbmi
    # GCC 12's own AVX-512 headers set off these warnings (its bug 105593).
    $<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized> $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  # Apple's baseline has the extension already.
  llmcore_add_instruction_set(neon $<$<NOT:$<PLATFORM_ID:Darwin>>:-march=armv8.2-a+dotprod>)
endif()
