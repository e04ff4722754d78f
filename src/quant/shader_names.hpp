#pragma once

#include <string>
#include <string_view>

namespace llmcore {

/// Fails with `invalid_argument` unless `name` can name a function in both MSL and GLSL.
void check_shader_name(std::string_view name);

/// A name that passes that check, made of `prefix`, which does, and the letters and digits of any `text`.
std::string shader_name_from(std::string_view prefix, std::string_view text);

}  // namespace llmcore
