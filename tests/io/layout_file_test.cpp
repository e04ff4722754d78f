#include "llmcore/io/layout_file.hpp"

#include <gtest/gtest.h>

#include "llmcore/quant/layouts.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/random_layout.hpp"

namespace llmcore::test {
namespace {

const std::string q4_0 = R"({"elements": 32, "block_bytes": 18, "multiplier": 1, "min_multiplier": 1,
 "element": {"code": "UINT4", "bias": 8, "high": null,
             "low": {"bits": 4, "base_bits": 16, "digits": [{"radix": 16, "stride_bits": 8}, {"radix": 2, "stride_bits": 4}]}},
 "scale": {"layout": "F16", "byte_offset": 0}, "min": null, "sub": null})";

std::string changed(std::string text, std::string_view from, std::string_view to) {
  return text.replace(text.find(from), from.size(), to);
}

TEST(LayoutFile, ReadsQ4_0WithOrWithoutItsDefaults) {
  const Format format = take(layout_from_json(q4_0));
  EXPECT_TRUE(format == layouts::q4_0);
  EXPECT_EQ(format.name(), "q4_0");
  std::string brief =
      changed(q4_0, R"("multiplier": 1, "min_multiplier": 1,)", R"("version": 1, "name": "mine",)");
  brief = changed(changed(brief, R"(, "min": null, "sub": null)", ""), R"("high": null,)", "");
  EXPECT_TRUE(take(layout_from_json(brief)) == layouts::q4_0);
  EXPECT_EQ(take(layout_from_json(brief)).name(), "mine");
}

TEST(LayoutFile, EveryLayoutSurvivesARoundTrip) {
  BlockLayout odd_floats = layouts::iq4_nl;
  odd_floats.codebook = {-0.0F, 1e-45F, 3.4028235e38F, 0.1F, -1e20F, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 16777216};
  std::vector<Format> formats{Format(odd_floats, "a \"name\"\n")};
  for (const NumberLayout& number : {numbers::e5m2, numbers::e4m3_fnuz, numbers::e5m2_fnuz}) {
    BlockLayout float_elements = layouts::mxfp8;
    float_elements.element.number = number;
    formats.emplace_back(float_elements);
  }
  for (std::uint64_t seed = 0; seed < 200; ++seed) formats.emplace_back(random_layout(seed));
  for (const NamedFormat& named : named_formats()) {
    if (named.format.layout()) formats.push_back(named.format);
  }
  for (const Format& format : formats) {
    const std::string json = take(layout_to_json(format));
    const Format read = take(layout_from_json(json));
    ASSERT_TRUE(read == format) << json;
    ASSERT_EQ(read.name(), format.name());
  }
}

TEST(LayoutFile, RefusesWithTheFieldAndTheReason) {
  const std::array<std::string_view, 3> cases[] = {
      {R"("elements": 32,)", "", "elements"},
      {R"("elements": 32)", R"("elements": -32)", "elements: expected"},
      {R"("elements": 32)", R"("elements": 4294967328)", "elements: expected"},
      {R"("elements": 32)", R"("elements": "32")", "elements: expected"},
      {R"("elements": 32)", R"("elements": 32.5)", "elements: expected"},
      {R"("elements": 32)", R"("elements": 32, "elements": 32)", "elements"},
      {R"("block_bytes": 18)", R"("block_bytes": 17)", "element.low: reads outside the block"},
      {R"("sub": null)", R"("subs": null)", "unknown key 'subs'"},
      {R"("stride_bits": 4)", R"("stride": 4)", "element.low.digits[1]"},
      {R"("radix": 2,)", R"("radix": 0,)", "element.low: a radix"},
      {R"("digits": [)", R"("digits": [{}, {}, {}, )", "at most 4 digits"},
      {"UINT4", "UINT9", "element.code: unknown number 'UINT9'; the numbers are F16"},
      {"UINT4", "UINT5", "element.code: the bits"},
      {R"("sub": null)", R"("codebook": [])", "codebook: needs a value"},
      {R"("sub": null)", R"("codebook": [1, 1e39])", "codebook[1]: does not fit F32"},
      {R"("sub": null)", R"("codebook": [1, null])", "codebook[1]"},
      {R"("sub": null})", "", "JSON"},
  };
  for (const auto& [from, to, message] : cases) {
    EXPECT_TRUE(fails_with(layout_from_json(changed(q4_0, from, to)), ErrorCode::invalid_data, message));
  }
  EXPECT_TRUE(fails_with(layout_from_json(R"({"version": 2, "novelty": 1})"), ErrorCode::unsupported,
                         "version: this release reads version 1, found 2"));
  EXPECT_TRUE(fails_with(layout_from_json("[]"), ErrorCode::invalid_data, "object"));
  EXPECT_TRUE(fails_with(layout_from_json(std::string(2 << 20, ' ')), ErrorCode::limit_exceeded, "1048576"));
  EXPECT_TRUE(fails_with(layout_to_json(layouts::q8_2f), ErrorCode::unsupported, "q8_2f"));
}

TEST(LayoutFile, ReadsFilesAsEditorsSaveThem) {
  const TemporaryFolder folder;
  const std::string saved = "\xEF\xBB\xBF\r\n" + changed(q4_0, "UINT4", "uint4") + "\r\n\r\n";
  EXPECT_TRUE(take(layout_from_file(folder.write("a.json", saved))) == layouts::q4_0);
  EXPECT_TRUE(fails_with(layout_from_file(folder.write("b.json", "{}")), ErrorCode::invalid_data, "b.json"));
  EXPECT_TRUE(fails_with(layout_from_file(folder.path("c.json")), ErrorCode::not_found, "c.json"));
}

}  // namespace
}  // namespace llmcore::test
