#pragma once

#include "cpu/simd/isa.hpp"

// A kernel family is a struct of function pointers. Its `*.simd.cpp` file is compiled once per
// instruction set and ends, inside namespace llmcore::cpu::LLMCORE_ISA, with
//
//   template <>
//   const MyKernels& table<MyKernels>() {
//     static constexpr MyKernels functions{.first = first, .second = second};
//     return functions;
//   }
//
// A program links only the families that it asks for.

namespace llmcore::cpu {

namespace portable {
template <class Family>
const Family& table();
}
namespace avx2 {
template <class Family>
const Family& table();
}
namespace avx512 {
template <class Family>
const Family& table();
}
namespace neon {
template <class Family>
const Family& table();
}

/// The family's kernels for `isa`, which must be one of supported_isas().
template <class Family>
const Family& kernels([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  if (isa == Isa::avx512) return avx512::table<Family>();
  if (isa == Isa::avx2) return avx2::table<Family>();
#elif defined(__aarch64__)
  if (isa == Isa::neon) return neon::table<Family>();
#endif
  return portable::table<Family>();
}

}  // namespace llmcore::cpu
