// Cooperative matrices of 16 x 16, through the KHR extension or, with NV_MATRICES, its forerunner.
// They are loaded from and stored to arrays of uvec4, in which their starts and strides are counted.
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#ifdef NV_MATRICES
#extension GL_NV_cooperative_matrix : require
#define Left fcoopmatNV<16, gl_ScopeSubgroup, 16, 16>
#define Right fcoopmatNV<16, gl_ScopeSubgroup, 16, 16>
#define Sums fcoopmatNV<32, gl_ScopeSubgroup, 16, 16>
#define load_right coopMatLoadNV
#define store_fragment coopMatStoreNV
#define multiply_add coopMatMulAddNV
const bool by_rows = false, by_columns = true;
#else
#extension GL_KHR_cooperative_matrix : require
#define Left coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, 16, 16, gl_MatrixUseAccumulator>
#define load_right coopMatLoad
#define store_fragment coopMatStore
#define multiply_add coopMatMulAdd
const int by_rows = gl_CooperativeMatrixLayoutRowMajor, by_columns = gl_CooperativeMatrixLayoutColumnMajor;
#endif

#define load_left(fragment, source, start, stride) load_right(fragment, source, start, stride, by_rows)
#define load_sums load_left
#define store_sums(fragment, target, start, stride) store_fragment(fragment, target, start, stride, by_rows)

Sums multiply_elements(Sums a, Sums b) {
  for (int i = 0; i < a.length(); ++i) a[i] *= b[i];
  return a;
}

// (code - bias) * scale + minimum in F16, for the codes in bytes 0 and 2. Those make the mantissas of 1024 + code.
uint weigh_codes(uint codes, float bias, float scale, float minimum) {
  precise f16vec2 levels = unpackFloat2x16(codes & 0x00FF00FFu | 0x64006400u) - float16_t(1024.0 + bias);
  return packFloat2x16(fma(levels, f16vec2(scale), f16vec2(minimum)));
}
