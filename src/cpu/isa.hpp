#pragma once

#include <cstddef>
#include <optional>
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

/// The set with this name, whether or not this machine runs it.
std::optional<Isa> isa_named(std::string_view name);

/// The sets that both the processor and the operating system support, best first. Never empty.
std::span<const Isa> supported_isas();

bool is_supported(Isa isa);

inline Isa best_isa() { return supported_isas().front(); }

}  // namespace llmcore::cpu
