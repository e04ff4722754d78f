#include "gpu/vulkan/on_vulkan.hpp"
#include "support/emitted_decoders.hpp"
#include "support/files.hpp"
#include "support/run_cli.hpp"

namespace llmcore::test {
namespace {

// Lavapipe takes minutes to compile a function with long private arrays, so random blocks are of modest
// length, and the values of a long block are kept in shared memory.
constexpr std::uint32_t longest_random = 128;
constexpr std::uint32_t longest_private = 32;

/// Defines `values`, and `DECODE(block)` to fill it.
std::string decoder_for(const Format& format) {
  std::string source = take(emit_decoder(format, ShaderLanguage::glsl, "decode"));
  const std::string values = formatted("float values[{}]", format.block_elements());
  if (format.block_elements() <= longest_private) {
    return formatted("{}{};\n#define DECODE(block) decode(block, values)", source, values);
  }
  const std::string parameter = ", out " + values;
  source.erase(source.find(parameter), parameter.size());
  return formatted("shared {};\n{}#define DECODE(block) decode(block)", values, source);
}

std::string shader_for(const Format& format) {
  return formatted(R"(#version 450
{0}
layout(local_size_x = 1) in;
layout(std430, binding = 1) readonly buffer Blocks {{ uint words[]; }};
layout(std430, binding = 2) writeonly buffer Outputs {{ float outputs[]; }};

uint word_at(uint byte) {{
  uint shift = byte % 4u * 8u;
  uint low = words[byte / 4u] >> shift;
  return shift == 0u ? low : low | words[byte / 4u + 1u] << (32u - shift);
}}

void main() {{
  uint block[{1}];
  for (uint i = 0u; i < {1}u; ++i) block[i] = word_at(gl_WorkGroupID.x * {2}u + 4u * i);
  DECODE(block);
  for (uint i = 0u; i < {3}u; ++i) outputs[gl_WorkGroupID.x * {3}u + i] = values[i];
}}
)",
                   decoder_for(format), divide_up(format.block_bytes(), 4), format.block_bytes(),
                   format.block_elements());
}

std::vector<std::vector<std::uint32_t>> compile_decoders() {
  const std::vector<Format> formats = formats_to_emit(longest_random);
  const TemporaryFolder folder;
  for (std::size_t i = 0; i < formats.size(); ++i)
    folder.write(formatted("{}.comp", i), shader_for(formats[i]));
  const CliRun glslc = run_shell(folder.path(), "'" LLMCORE_GLSLC "' -Werror -c *.comp");
  if (glslc.status != 0) fail(ErrorCode::invalid_data, "glslc: {}", glslc.err);
  std::vector<std::vector<std::uint32_t>> modules;
  for (std::size_t i = 0; i < formats.size(); ++i) {
    modules.push_back(values_in<std::uint32_t>(contents_of(folder.path(formatted("{}.comp.spv", i)))));
  }
  return modules;
}

std::span<const std::byte> decoders(std::string_view shader) {
  static const auto modules = compile_decoders();
  return std::as_bytes(std::span(modules.at(std::stoul(std::string(shader)))));
}

TEST_F(OnVulkan, EmittedGlslDecodesAsTheWalkerDoes) {
  const auto api = gpu::vulkan::open_api(gpu::vulkan::system_instance(), 0, true, decoders);
  expect_walkers_bits(*api, formats_to_emit(longest_random), /*may_flush_subnormals=*/true);
}

}  // namespace
}  // namespace llmcore::test
