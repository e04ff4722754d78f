#pragma once

// The constants and arguments of the shaders, from the two lists that they include too.

#include <cstddef>
#include <cstdint>

namespace llmcore::gpu {

/// The low 32 bits of an integer, a flag or an enumerator, as shaders take them.
struct Word {
  Word() = default;
  template <typename Integer>
  Word(Integer integer) : bits(static_cast<std::uint32_t>(integer)) {}
  Word(float) = delete;

  std::uint32_t bits = 0;
};

/// A shader ignores those that it has no use for.
struct Constants {
  Word threads{};
#define CONSTANT(name) Word name{};
#include "gpu/shaders/constants.inc"
#undef CONSTANT
};

#define CONSTANT(name) static_assert(offsetof(Constants, name) == sizeof(Word) * __LINE__);
#include "gpu/shaders/constants.inc"
#undef CONSTANT

namespace shader {
using uint = std::uint32_t;
#include "gpu/shaders/arguments.inc"
}  // namespace shader

}  // namespace llmcore::gpu
