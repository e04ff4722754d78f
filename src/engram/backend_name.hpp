#pragma once

#include <string_view>

#include "cpu/simd/isa.hpp"

namespace llmcore::engram {

/// The instruction set that "cpu" or "cpu:NAME" stands for. Fails, with the choices, unless this machine runs
/// it.
cpu::Isa isa_of_backend(std::string_view backend);

}  // namespace llmcore::engram
