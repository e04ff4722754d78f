#include "gpu/metal/metal.hpp"
#include "support/emitted_decoders.hpp"

namespace llmcore::test {
namespace {

#ifdef __APPLE__
constexpr bool may_flush_subnormals = true;
#else
constexpr bool may_flush_subnormals = false;
#endif

constexpr std::string_view kernel_start = R"(
constant uint chosen [[function_constant(1)]];
kernel void main0(device const uchar* blocks [[buffer(1)]], device float* values [[buffer(2)]],
                  uint3 group [[threadgroup_position_in_grid]]) {)";

std::span<const std::byte> decoders(std::string_view /*shader*/) {
  static const std::string source = decoders_and_switch(
      formats_to_emit(), ShaderLanguage::msl, kernel_start, [](std::size_t i, const Format& format) {
        return formatted("decode_{}(blocks + group.x * {}u, values + group.x * {}u);", i,
                         format.block_bytes(), format.block_elements());
      });
  return bytes_of(source);
}

TEST(EmittedMsl, DecodesAsTheWalkerDoes) {
  const auto api = guarded("", [] { return gpu::metal::open_api(0, false, decoders); });
  if (!api) GTEST_SKIP() << api.error().message;
  expect_walkers_bits(**api, formats_to_emit(), may_flush_subnormals);
}

}  // namespace
}  // namespace llmcore::test
