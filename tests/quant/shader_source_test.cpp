// The emitted code itself runs in tests/gpu/vulkan and tests/metal.

#include "llmcore/quant/shader_source.hpp"

#include "llmcore/quant/layouts.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/locations.hpp"

namespace llmcore::test {
namespace {

Result<std::string> named(std::string_view name) {
  return emit_decoder(layouts::q4_1, ShaderLanguage::glsl, name);
}

TEST(ShaderSource, ThePageShowsWhatIsEmitted) {
  // [example emit]
  const llmcore::Result<std::string> source =
      llmcore::emit_decoder(llmcore::layouts::q4_0, llmcore::ShaderLanguage::msl, "unpack");
  // [end]
  const std::string signature =
      "template <typename Floats>\nvoid unpack(device const uchar* block, Floats values) {\n";
  EXPECT_TRUE(contains(take(source), signature));
  EXPECT_TRUE(contains(contents_of(source_path("docs/gpu.md")), signature));
}

TEST(ShaderSource, RefusesWhatIsNotAnIdentifier) {
  for (const auto* name : {"4bit", "a b", "a-b", "f(){}", "a\n", "d\xC3\xA9", "a::b"}) {
    EXPECT_TRUE(fails_with(named(name), ErrorCode::invalid_argument, "not an identifier")) << name;
  }
  EXPECT_TRUE(fails_with(named(std::string(256, 'a')), ErrorCode::invalid_argument, "at most 255"));
}

TEST(ShaderSource, RefusesReservedWords) {
  for (const auto* name : {"for",     "kernel",        "precise",         "main",
                           "float",   "uvec4",         "half3x3",         "uint8_t",
                           "gl_x",    "a__b",          "usampler2DArray", "imageCube",
                           "quad",    "packed_float4", "atomic_uint",     "simdgroup_half8x8",
                           "depth2d", "INFINITY",      "M_PI_F",          "Floats",
                           "gl",      "VULKAN"}) {
    EXPECT_TRUE(fails_with(named(name), ErrorCode::invalid_argument, "reserved")) << name;
  }
  for (const auto* name : {"f", "i", "_x", "form", "float_block", "int4_decode", "images", "Q4", "packed_",
                           "packed_block", "glow", "M_block"}) {
    EXPECT_TRUE(succeeds(named(name))) << name;
  }
  EXPECT_EQ(take(named("trailing_")).find("__"), std::string::npos);
}

// Metal may fuse the two within a statement, even without fast math.
TEST(ShaderSource, AProductAndItsSumAreSeparateStatements) {
  EXPECT_TRUE(
      contains(take(emit_decoder(layouts::q4_1, ShaderLanguage::msl)), " * d;\n    value += offset;"));
}

TEST(ShaderSource, AFormatsNameCannotBecomeCode) {
  const Format format(layouts::q4_0, "my 4-bit */\n#error __");
  const std::string source = take(emit_decoder(format, ShaderLanguage::glsl));
  EXPECT_TRUE(contains(source, "void decode_my_4_bit_error("));
  EXPECT_EQ(source.find('#'), std::string::npos);
}

TEST(ShaderSource, NeedsAValidLayout) {
  EXPECT_TRUE(fails_with(emit_decoder(take(Format::from_name("iq2_xxs")), ShaderLanguage::msl),
                         ErrorCode::unsupported, "iq2_xxs"));
  EXPECT_TRUE(
      fails_with(emit_decoder(BlockLayout{}, ShaderLanguage::msl), ErrorCode::invalid_argument, "elements"));
}

}  // namespace
}  // namespace llmcore::test
