#include "gpu/metal/metal.hpp"
#include "support/emitted_decoders.hpp"

namespace llmcore::test {
namespace {

#ifdef __APPLE__
constexpr bool may_flush_subnormals = true;
#else
constexpr bool may_flush_subnormals = false;
#endif

/// One shader has them all, because starting the compiler takes longer than compiling a decoder.
std::string all_decoders() {
  std::string decoders;
  std::string calls;
  std::size_t index = 0;
  for (const Format& format : formats_to_emit()) {
    decoders += take(emit_decoder(format, ShaderLanguage::msl, formatted("decode_{}", index)));
    calls +=
        formatted("  if (chosen == {0}u) decode_{0}(blocks + group.x * {1}u, values + group.x * {2}u);\n",
                  index++, format.block_bytes(), format.block_elements());
  }
  return decoders + R"(
constant uint chosen [[function_constant(1)]];
kernel void main0(device const uchar* blocks [[buffer(1)]], device float* values [[buffer(2)]],
                  uint3 group [[threadgroup_position_in_grid]]) {
)" + calls +
         "}\n";
}

std::span<const std::byte> decoders(std::string_view /*shader*/) {
  static const std::string source = all_decoders();
  return bytes_of(source);
}

TEST(EmittedMsl, DecodesAsTheWalkerDoes) {
  const auto api = guarded("", [] { return gpu::metal::open_api(0, false, decoders); });
  if (!api) GTEST_SKIP() << api.error().message;
  expect_walkers_bits(**api, formats_to_emit(), may_flush_subnormals);
}

}  // namespace
}  // namespace llmcore::test
