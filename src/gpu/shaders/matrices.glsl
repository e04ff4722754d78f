// Cooperative matrices of 16 x 16, through the KHR extension or, with NV_MATRICES, its forerunner.
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#ifdef NV_MATRICES
#extension GL_NV_cooperative_matrix : require
#define Weights fcoopmatNV<16, gl_ScopeSubgroup, 16, 16>
#define Vectors fcoopmatNV<16, gl_ScopeSubgroup, 16, 16>
#define Sums fcoopmatNV<32, gl_ScopeSubgroup, 16, 16>
#define load_fragment coopMatLoadNV
#define store_fragment coopMatStoreNV
#define multiply_add coopMatMulAddNV
const bool by_rows = false, by_columns = true;
#else
#extension GL_KHR_cooperative_matrix : require
#define Weights coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseB>
#define Vectors coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseA>
#define Sums coopmat<float, gl_ScopeSubgroup, 16, 16, gl_MatrixUseAccumulator>
#define load_fragment coopMatLoad
#define store_fragment coopMatStore
#define multiply_add coopMatMulAdd
const int by_rows = gl_CooperativeMatrixLayoutRowMajor, by_columns = gl_CooperativeMatrixLayoutColumnMajor;
#endif
