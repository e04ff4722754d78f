// The stand-in compiles MSL as C++, which has no address spaces. Clang checks them here.

#include <gmock/gmock.h>

#include <cstdlib>

#include "metal/on_stand_in.hpp"
#include "support/emitted_decoders.hpp"
#include "support/files.hpp"
#include "support/locations.hpp"

namespace llmcore::test {
namespace {

constexpr std::string_view to_opencl = R"(
s/^#include .*//
s/\[\[function_constant\([0-9]+\)\]\]/= 1/
s/\b(uint[234]|float[24]|half2|int4|float4x4)\(/made<\1>(/g
)";

/// What Clang says against `source`.
std::string errors_in(std::string_view source) {
  const TemporaryFolder folder;
  folder.write("source.metal", source);
  folder.write("rewrite.sed", to_opencl);
  folder.write("prelude.clcpp", contents_of(source_path("tests/metal/address_spaces.clcpp")));
  const std::string script = formatted(
      "cd '{}' && sed -E -f rewrite.sed source.metal > source.clcpp && clang++ -fsyntax-only -w "
      "--target=spir64 "
      "-cl-std=clc++ -cl-no-stdinc -cl-single-precision-constant -include prelude.clcpp source.clcpp 2> "
      "errors",
      folder.path());
  return std::system(script.c_str()) == 0 ? "" : "rejected: " + contents_of(folder.path("errors"));
}

class AddressSpaces : public testing::Test {
 protected:
  void SetUp() override {
    if (std::system("command -v clang++ > /dev/null") != 0) GTEST_SKIP() << "needs clang++";
  }
};

// spirv-cross asks for both, to resist and to use fast math.
TEST(GeneratedMsl, HasNoUnoptimisedOrFastFunction) {
  for (const auto* shader : {LLMCORE_PLAIN_SHADERS}) {
    EXPECT_THAT(std::string(as_text(gpu::metal::msl(shader))),
                testing::Not(testing::ContainsRegex("optnone|fast::")))
        << shader;
  }
}

TEST_F(AddressSpaces, AgreeInEveryKernel) {
  for (const auto* shader : {LLMCORE_PLAIN_SHADERS}) {
    EXPECT_EQ(errors_in(as_text(gpu::metal::msl(shader))), "") << shader;
  }
}

TEST_F(AddressSpaces, AnEmittedDecoderWritesToAnyThatIsWritable) {
  std::string decoders;
  std::string calls;
  std::size_t index = 0;
  for (const Format& format : formats_to_emit()) {
    const std::string name = formatted("decode_{}", index++);
    decoders += take(emit_decoder(format, ShaderLanguage::msl, name));
    calls += formatted("{0}(block, own); {0}(block, shared); {0}(block, values);\n", name);
  }
  EXPECT_EQ(errors_in(decoders + R"(
kernel void main0(device const uchar* block, device float* values) {
  float own[1];
  threadgroup float shared[1];
)" + calls + "}\n"),
            "");
}

TEST_F(AddressSpaces, AMismatchShows) {
  const std::string kernel(as_text(gpu::metal::msl("norm")));
  for (std::string source : {kernel, with_array_templates(kernel)}) {
    EXPECT_EQ(errors_in(source), "");
    source.replace(source.find("threadgroup ", source.find("float reduce(")), 11, "thread");
    EXPECT_THAT(errors_in(source), testing::HasSubstr("no matching function for call to 'reduce'"));
  }
}

}  // namespace
}  // namespace llmcore::test
