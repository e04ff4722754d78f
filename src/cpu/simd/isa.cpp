#include "cpu/simd/isa.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "io/system/os.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace llmcore::cpu {
namespace {

constexpr std::array<std::string_view, 4> names = {"portable", "avx2", "avx512", "neon"};

[[maybe_unused]] constexpr bool has_all(std::uint64_t bits, std::uint64_t wanted) {
  return (bits & wanted) == wanted;
}

#if defined(__x86_64__)

struct CpuidLeaf {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

/// All zero if the processor has no such leaf.
CpuidLeaf cpuid(unsigned number, unsigned subleaf = 0) {
  CpuidLeaf leaf;
  __get_cpuid_count(number, subleaf, &leaf.eax, &leaf.ebx, &leaf.ecx, &leaf.edx);
  return leaf;
}

/// XCR0: the registers that the operating system keeps across a context switch. Needs OSXSAVE.
std::uint32_t saved_registers() {
  std::uint32_t low = 0, high = 0;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

bool runs_avx2() {
  constexpr std::uint32_t xmm_and_ymm = 0x06;
  return has_all(cpuid(1).ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C) &&
         has_all(cpuid(7).ebx, bit_AVX2 | bit_BMI | bit_BMI2) && has_all(saved_registers(), xmm_and_ymm);
}

bool system_saves_zmm() {
  constexpr std::uint32_t masks_and_zmm = 0xE0;
  return has_all(saved_registers(), masks_and_zmm) || os::enables_avx512_on_demand();
}

bool runs_avx512() {
  const CpuidLeaf leaf = cpuid(7);
  return runs_avx2() && has_all(leaf.ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL) &&
         has_all(leaf.ecx, bit_AVX512VNNI | bit_AVX512VBMI) && system_saves_zmm();
}

#endif

std::vector<Isa> detect() {
  std::vector<Isa> found;
#if defined(__x86_64__)
  if (runs_avx512()) found.push_back(Isa::avx512);
  if (runs_avx2()) found.push_back(Isa::avx2);
#elif defined(__aarch64__)
  if (os::has_arm_dot_product()) found.push_back(Isa::neon);
#endif
  found.push_back(Isa::portable);
  return found;
}

}  // namespace

std::string_view name_of(Isa isa) { return names[static_cast<std::size_t>(isa)]; }

std::span<const Isa> supported_isas() {
  // Never destroyed, so that it serves static destructors too.
  static const auto& isas = *new std::vector<Isa>(detect());
  return isas;
}

bool has_bf16_dots([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  static const bool present = cpuid(7).eax >= 1 && has_all(cpuid(7, 1).eax, bit_AVX512BF16);
  return isa == Isa::avx512 && present;
#else
  return false;
#endif
}

bool is_supported(Isa isa) {
  const auto isas = supported_isas();
  return std::find(isas.begin(), isas.end(), isa) != isas.end();
}

}  // namespace llmcore::cpu
