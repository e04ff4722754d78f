#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace llmcore::cpu {

/// An instruction set that the kernels are compiled for. Each is also the name of its kernels' namespace.
enum class Isa {
  portable,  ///< The target's baseline.
  avx2,      ///< AVX2, FMA, F16C and BMI2.
  avx512,    ///< Those, and AVX-512 F, BW, DQ, VL, VNNI and VBMI.
  neon,      ///< Armv8.2 with the dot-product extension.
};

/// The size of one vector register.
constexpr std::size_t vector_bytes_of(Isa isa) {
  return isa == Isa::avx512 ? 64 : isa == Isa::avx2 ? 32 : 16;
}

std::string_view name_of(Isa isa);

/// The sets that both the processor and the operating system support, best first. Never empty.
std::span<const Isa> supported_isas();

bool is_supported(Isa isa);

/// Whether the set can also multiply BF16 numbers on this processor, as AVX-512 can with its BF16 extension.
bool has_bf16_dots(Isa isa);

inline Isa best_isa() { return supported_isas().front(); }

}  // namespace llmcore::cpu
