#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/locations.hpp"
#include "support/run_cli.hpp"
#include "support/tokenizer_files.hpp"

namespace llmcore::test {
namespace {

std::vector<int> tokenized(std::vector<std::string> arguments, std::string_view input = "") {
  arguments.insert(arguments.begin(), {"tokenize", "--json"});
  return run_cli(arguments, input).json_lines().at(0)["ids"].integers<int>();
}

Json golden_tokenizer_case(std::string_view part) {
  const std::string cases = contents_of(fixture_path("tokenizer/cases.jsonl"));
  const std::size_t start = cases.rfind('\n', cases.find(part)) + 1;
  return Json::parse(cases.substr(start, cases.find('\n', start) - start));
}

TEST(Tokenize, ReadsEveryKindOfModelAndKeepsTextAsText) {
  const TemporaryFolder folder;
  const Json golden = golden_tokenizer_case("<|im_start|>");
  const std::string text = golden["text"].string();
  for (const std::string& model :
       {folder.write("tokenizer.json", contents_of(tokenizer_path("qwen"))), folder.path(),
        folder.write("m.gguf", gguf_tokenizer("qwen", "qwen2").bytes())}) {
    EXPECT_EQ(tokenized({model, text}), golden["ids"]["qwen"].integers<int>());
    EXPECT_EQ(tokenized({model, "--special", "--text", "-"}, "\xEF\xBB\xBF" + text),
              golden["special"]["qwen"].integers<int>());
  }
  const std::vector<int> characters =
      tokenized({fixture_path("scorer/demo.safetensors"), "a\U0001F9A9\U0001F9A9a"});
  EXPECT_EQ(characters, (std::vector{characters.at(0), 1, 1, characters.at(0)}));
}

TEST(Tokenize, ALongFileGetsTheIdsOfOneText) {
  const Json golden = golden_tokenizer_case(" the theme");
  std::string text;
  std::vector<int> expected;
  while (text.size() < 400'000) {
    text += golden["text"].string();
    for (const int id : golden["ids"]["gpt2"].integers<int>()) expected.push_back(id);
  }
  EXPECT_EQ(tokenized({tokenizer_path("gpt2"), "--text", "-"}, text), expected);
  EXPECT_TRUE(is_refused(run_cli({"tokenize", tokenizer_path("gpt2"), "--text", "-"}, text + "\xFF"), 1,
                         formatted("invalid UTF-8 at byte offset {}", text.size())));
}

TEST(Tokenize, WritesFilesThatDraftBuildReads) {
  const TemporaryFolder folder;
  const Json golden = golden_tokenizer_case("In 2024");
  const auto table_from = [&](const std::string& ids) {
    EXPECT_EQ(
        run_cli({"draft", "build", ids, "--vocab", "500", "--min-count", "1", "-o", folder.path("t")}).status,
        0);
    return contents_of(folder.path("t"));
  };
  const std::string expected = table_from(folder.write("golden", golden["ids"]["llama3"].text()));
  for (const char* name : {"ids.txt", "ids.u16", "ids.u32", "ids.npy"}) {
    EXPECT_EQ(
        run_cli({"tokenize", tokenizer_path("llama3"), golden["text"].string(), "-o", folder.path(name)})
            .status,
        0);
    EXPECT_EQ(table_from(folder.path(name)), expected) << name;
  }
}

TEST(Tokenize, RefusesWhatItCannotDoAndReplacesNoInput) {
  const TemporaryFolder folder;
  EXPECT_TRUE(is_refused(run_cli({"tokenize", folder.path(), "a"}), 1, "no tokenizer.json"));
  const std::string json =
      folder.write("tokenizer.json", R"({"model": {"vocab": {"a": 70000}, "merges": []}})");
  EXPECT_TRUE(is_refused(run_cli({"tokenize", json}), 2, "--text"));
  EXPECT_TRUE(is_refused(run_cli({"tokenize", folder.path(), "a", "-o", json}), 1, "would replace"));
  EXPECT_TRUE(is_refused(run_cli({"tokenize", json, "a", "-o", folder.path("ids.u16")}), 1, ".u32"));
  EXPECT_EQ(folder.names().size(), 1U);
  EXPECT_TRUE(is_refused(
      run_cli({"tokenize", json, "--text", "-"}, "version https://git-lfs.github.com/spec/v1\n"), 1, "LFS"));
  EXPECT_TRUE(is_refused(run_cli({"tokenize", json, "--text", "-"}, "\x1F\x8B\x08 abc"), 1, "gzip"));
  EXPECT_TRUE(contains(run_cli({"tokenize", json, "abc"}).err, "no token for 2 "));
}

}  // namespace
}  // namespace llmcore::test
