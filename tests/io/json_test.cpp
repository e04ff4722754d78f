#include "io/json.hpp"

#include <cmath>

#include "support/expect.hpp"
#include "support/files.hpp"

namespace llmcore::test {
namespace {

testing::AssertionResult is_invalid(std::string_view text, std::string_view part) {
  return throws([&] { return Json::parse(text); }, ErrorCode::invalid_data, part);
}

TEST(Json, NamesThePathOfAWrongValue) {
  const Json json = Json::parse(R"({"a": {"b": [1, "x"]}})");
  EXPECT_TRUE(throws([&] { return json["a"]["b"].integers<int>(); }, ErrorCode::invalid_data,
                     "a.b[1]: expected an integer"));
  EXPECT_TRUE(throws([&] { return json["a"]["c"]; }, ErrorCode::invalid_data, "a: the key 'c' is missing"));
  EXPECT_TRUE(throws([&] { return json["a"]["b"].at(2); }, ErrorCode::invalid_data,
                     "a.b: expected a longer list, got a list of length 2"));
}

TEST(Json, IntegersNeverWrapOrRound) {
  const Json json = Json::parse("[18446744073709551615, -1, 4.0, 4.5, 1e30]");
  EXPECT_EQ(json.at(0).integer<std::uint64_t>(), UINT64_MAX);
  EXPECT_EQ(json.at(2).integer<int>(), 4);
  for (const std::size_t i : {0, 1, 3, 4}) {
    EXPECT_TRUE(
        throws([&] { return json.at(i).integer<std::uint32_t>(); }, ErrorCode::invalid_data, "integer"));
  }
}

TEST(Json, RefusesWhatIsAmbiguousOrEndless) {
  EXPECT_TRUE(is_invalid(R"({"a": 1, "a": 2})", "twice"));
  EXPECT_TRUE(is_invalid(std::string_view("1\0 2", 4), "null byte"));
  EXPECT_TRUE(is_invalid("{\n\"a\": }", "line 2"));
  EXPECT_TRUE(
      throws([] { return Json::parse(std::string(100000, '[')); }, ErrorCode::limit_exceeded, "nested"));
}

TEST(Json, CountsOnlyWhatIsOutsideStrings) {
  const auto parse = [](std::string_view text) { return Json::parse(text, {.values = 3, .compounds = 2}); };
  EXPECT_EQ(parse(R"([1, "[[,,\"{,\\", 3])").size(), 3U);
  EXPECT_TRUE(throws([&] { return parse("[1, 2, 3, 4]"); }, ErrorCode::limit_exceeded, "3 values"));
  EXPECT_TRUE(throws([&] { return parse(R"(["\\", []])"); }, ErrorCode::limit_exceeded, "2 strings"));
}

TEST(Json, ParsesAMemberAtATime) {
  std::string seen;
  const auto parse = [&](std::string_view text) {
    Json::parse(text, {.values = 5},
                [&](const std::string& key, const Json& value) { seen += key + value.text(); });
  };
  parse(R"({"b": [1, 2, {}], "a": null, "c": {"d": [4, 5, 6]}})");
  EXPECT_EQ(seen, R"(b[1,2,{}]anullc{"d":[4,5,6]})");
  EXPECT_TRUE(throws([&] { parse("[{}]"); }, ErrorCode::invalid_data, "an object"));
  EXPECT_TRUE(throws([&] { parse("{} {}"); }, ErrorCode::invalid_data, "invalid JSON"));
}

TEST(Json, AFileMayHoldPythonsNonFiniteNumbersWhereNoneIsRead) {
  const TemporaryFolder folder;
  const std::string path = folder.write("f", R"({"a": [NaN, -Infinity], "b\\": Infinity, "NaN": "\" NaN"})");
  std::optional<Json> json;
  read_json_file(path, 100, [&](const Json& parsed) { json = parsed; });
  EXPECT_EQ((*json)["NaN"].string(), "\" NaN");
  EXPECT_TRUE(throws([&] { return (*json)["a"].at(1).number(); }, ErrorCode::invalid_data,
                     "a[1]: expected a number"));
}

TEST(Json, WritesTextAsText) {
  const std::vector<double> numbers{0.1, NAN};
  EXPECT_EQ(json_text({{"é\"", "\x1b,\n"}, {"n", numbers}, {"ok", true}}),
            R"({"é\"": "\u001b,\n", "n": [0.1, null], "ok": true})");
  EXPECT_EQ(json_text("\x7f\xc2\x9b\xff"), R"("\u007f\u009b\ufffd")");
}

}  // namespace
}  // namespace llmcore::test
