#pragma once

#include <string>
#include <string_view>

#include "llmcore/base/result.hpp"
#include "llmcore/quant/format.hpp"

namespace llmcore {

enum class ShaderLanguage { msl, glsl };

/// The source of a function that decodes one block of `format`, for an engine's own shaders:
///
///     MSL   void NAME(device const uchar* block, POINTER values)      a float pointer in any address space
///     GLSL  void NAME(uint block[WORDS], out float values[ELEMENTS])  the block as little-endian words
///
/// It needs no extension, and all that it defines starts with NAME. An empty `function_name` stands for
/// `decode_` and the format's name. The values have the walker's bits, unless fast math is on or the GPU
/// flushes a subnormal F32. A format without a `BlockLayout` is `unsupported`. An invalid layout, or a name
/// that is not an identifier or that either language reserves, is `invalid_argument`.
/// A name has at most 255 ASCII characters, no `__`, and not `gl` as its first word.
Result<std::string> emit_decoder(const Format& format, ShaderLanguage language,
                                 std::string_view function_name = {});

}  // namespace llmcore
