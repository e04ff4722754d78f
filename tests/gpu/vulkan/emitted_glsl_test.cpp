#include "gpu/vulkan/on_vulkan.hpp"
#include "support/emitted_decoders.hpp"
#include "support/files.hpp"
#include "support/run_cli.hpp"

namespace llmcore::test {
namespace {

constexpr std::string_view main_start = R"(
layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint chosen = 0u;
layout(std430, binding = 1) readonly buffer Blocks { uint words[]; };
layout(std430, binding = 2) writeonly buffer Outputs { float outputs[]; };

uint word_at(uint byte) {
  uint shift = byte % 4u * 8u;
  uint low = words[byte / 4u] >> shift;
  return shift == 0u ? low : low | words[byte / 4u + 1u] << (32u - shift);
}

void main() {
  uint group = gl_WorkGroupID.x;)";

std::string call(std::size_t index, const Format& format) {
  return formatted(
      "uint block[{1}]; float values[{3}];"
      " for (uint i = 0u; i < {1}u; ++i) block[i] = word_at(group * {2}u + 4u * i);"
      " decode_{0}(block, values);"
      " for (uint i = 0u; i < {3}u; ++i) outputs[group * {3}u + i] = values[i];",
      index, divide_up(format.block_bytes(), 4), format.block_bytes(), format.block_elements());
}

std::vector<std::uint32_t> compile_decoders() {
  const TemporaryFolder folder;
  folder.write(
      "decoders.comp",
      "#version 450\n" + decoders_and_switch(formats_to_emit(), ShaderLanguage::glsl, main_start, call));
  const CliRun glslc = run_shell(folder.path(), "'" LLMCORE_GLSLC "' -Werror decoders.comp -o decoders.spv");
  if (glslc.status != 0) fail(ErrorCode::invalid_data, "glslc: {}", glslc.err);
  return values_in<std::uint32_t>(contents_of(folder.path("decoders.spv")));
}

std::span<const std::byte> decoders(std::string_view /*shader*/) {
  static const std::vector<std::uint32_t> code = compile_decoders();
  return std::as_bytes(std::span(code));
}

TEST_F(OnVulkan, EmittedGlslDecodesAsTheWalkerDoes) {
  const auto api = gpu::vulkan::open_api(gpu::vulkan::system_instance(), 0, true, decoders);
  expect_walkers_bits(*api, formats_to_emit(), /*may_flush_subnormals=*/true);
}

}  // namespace
}  // namespace llmcore::test
