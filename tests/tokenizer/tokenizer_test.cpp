#include <cstdlib>

#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/locations.hpp"
#include "support/tokenizer_files.hpp"
#include "tokenizer/model_tokenizer.hpp"
#include "tokenizer/pattern.hpp"
#include "tokenizer/readers.hpp"
#include "tokenizer/terminal_text.hpp"
#include "tokenizer/unicode.hpp"

namespace llmcore::test {
namespace {

using cli::open_tokenizer;
using cli::Tokenizer;
using Ids = std::vector<std::int32_t>;

std::vector<std::string> parts_of(std::string_view text, std::string_view terminator) {
  std::vector<std::string> parts;
  for (std::size_t end = 0; (end = text.find(terminator)) != std::string_view::npos;) {
    parts.emplace_back(text.substr(0, end));
    text.remove_prefix(end + terminator.size());
  }
  return parts;
}

std::vector<Json> golden_cases() {
  std::vector<Json> cases;
  for (const std::string& line : parts_of(contents_of(fixture_path("tokenizer/cases.jsonl")), "\n"))
    cases.push_back(Json::parse(line));
  return cases;
}

Tokenizer from_gguf(const GgufBuilder& builder) {
  const std::string bytes = builder.bytes();
  return Tokenizer(cli::rules_from_gguf(take(GgufFile::from_bytes(bytes_of(bytes)))));
}

/// A fixture with `from` replaced.
Tokenizer edited(std::string_view name, std::string_view from, std::string_view to) {
  const std::string text = contents_of(tokenizer_path(name));
  EXPECT_TRUE(contains(text, from));
  return Tokenizer(cli::rules_from_json(Json::parse(cli::replaced(text, from, to))));
}

void expect_golden_ids(const Tokenizer& tokenizer, std::string_view name, std::string_view skipped = "\xFF") {
  for (const Json& golden : golden_cases()) {
    const std::string text = golden["text"].string();
    if (contains(text, skipped)) continue;
    EXPECT_EQ(tokenizer.encode(text), golden["ids"][name].integers<std::int32_t>()) << name << ": " << text;
    const Json special = golden.find("special").value_or(golden["ids"]);
    EXPECT_EQ(tokenizer.encode(text, {.special = true}), special[name].integers<std::int32_t>())
        << name << ": " << text;
  }
}

std::string decoded(const Tokenizer& tokenizer, const Ids& ids) {
  std::string text;
  for (const std::int32_t id : ids) text += tokenizer.text_of(id);
  return text;
}

TEST(Tokenizer, TokenizerJsonGivesTheIdsOfTheTokenizersPackage) {
  for (const char* name : tokenizer_fixtures) expect_golden_ids(open_tokenizer(tokenizer_path(name)), name);
}

TEST(Tokenizer, GgufGivesTheSameIds) {
  expect_golden_ids(from_gguf(gguf_tokenizer("smollm", "smollm")), "smollm");
  expect_golden_ids(from_gguf(gguf_tokenizer("llama3", "llama-bpe")), "llama3");
  expect_golden_ids(from_gguf(gguf_tokenizer("llama2")), "llama2");
  // GGUF records neither a normalizer nor that a token takes in white space.
  expect_golden_ids(from_gguf(gguf_tokenizer("qwen", "qwen2")), "qwen", "cafe");
  expect_golden_ids(from_gguf(gguf_tokenizer("gpt2", "gpt-2")), "gpt2", "<mask>");
}

TEST(Tokenizer, IdsDecodeToTheirText) {
  for (const char* name : {"smollm", "llama3", "llama2"}) {
    const Tokenizer tokenizer = open_tokenizer(tokenizer_path(name));
    for (const Json& golden : golden_cases()) {
      const std::string text = golden["text"].string();
      if (contains(text, cli::space_mark)) continue;
      EXPECT_EQ(decoded(tokenizer, tokenizer.encode(text, {.continues = true})), text) << name;
    }
  }
  const Tokenizer qwen = open_tokenizer(tokenizer_path("qwen"));
  EXPECT_EQ(decoded(qwen, qwen.encode("<|im_start|>a<think>", {.special = true})), "a<think>");
  EXPECT_EQ(decoded(qwen, {-1, 100000}), "");
}

TEST(Tokenizer, NoMergeMakesASpecialToken) {
  cli::TokenizerRules rules{
      .tokens = {"<", "s", ">", "<s", "<s>"}, .added = {{"<s>", 4, true}}, .whole_words = true};
  rules.merges = {{"<", "s"}, {"<s", ">"}};
  EXPECT_EQ(Tokenizer(rules).encode("<s>"), (Ids{3, 2}));
  rules.merges.clear();
  rules.scores = {0, 0, 0, 0, 0};
  EXPECT_EQ(Tokenizer(rules).encode("<s>"), (Ids{3, 2}));
  EXPECT_EQ(Tokenizer(rules).encode("<s>", {.special = true}), Ids{4});
}

TEST(Tokenizer, CharactersWithoutATokenAreUnknownOrCounted) {
  cli::TokenizerRules rules{.tokens = {"?", "a", "aa"}, .merges = {{"a", "a"}}};
  const Tokenizer dropping(rules);
  EXPECT_EQ(dropping.encode("a\u00e9xa"), Ids{2});
  EXPECT_EQ(dropping.lost_bytes(), 3U);
  rules.unknown = 0;
  EXPECT_EQ(Tokenizer(rules).encode("a\u00e9xa"), (Ids{1, 0, 0, 1}));
  rules.fuse_unknown = true;
  EXPECT_EQ(Tokenizer(rules).encode("a\u00e9xa"), (Ids{1, 0, 1}));
}

/// At this length, quadratic time would be minutes.
TEST(Tokenizer, LongRunsFinish) {
  for (const char* name : {"qwen", "llama2"}) {
    const Tokenizer tokenizer = open_tokenizer(tokenizer_path(name));
    for (const char* unit : {"a", " ", " \n", "7", "\u0307\u0323"}) {
      std::string text = "=";
      while (text.size() < 400'000) text += unit;
      EXPECT_EQ(decoded(tokenizer, tokenizer.encode(text + "x", {.continues = true})).size(),
                text.size() + 1);
    }
  }
}

TEST(Tokenizer, ACutChangesNoId) {
  std::string text;
  while (text.size() < 2200) {
    for (const Json& golden : golden_cases()) text += golden["text"].string();
  }
  const std::size_t shortest = text.size();
  text += text.substr(0, text.size() / 3);
  text.resize(cli::whole_characters_length(text));
  for (const char* name : {"gpt2", "qwen", "mistral"}) {
    const Tokenizer tokenizer = open_tokenizer(tokenizer_path(name));
    const Ids whole = tokenizer.encode(text, {.special = true});
    for (std::size_t length = shortest; length < text.size(); length += 7) {
      const std::string_view start = std::string_view(text).substr(0, length);
      const std::size_t cut = tokenizer.find_cut(start.substr(0, cli::whole_characters_length(start)), true);
      ASSERT_GT(cut, 0U);
      Ids ids = tokenizer.encode(text.substr(0, cut), {.special = true});
      for (const std::int32_t id : tokenizer.encode(text.substr(cut), {true, true})) ids.push_back(id);
      ASSERT_EQ(ids, whole) << name << " at " << cut;
    }
  }
}

TEST(Tokenizer, StartAndEndTokensComeFromTheModelsFiles) {
  const TemporaryFolder folder;
  folder.write("tokenizer.json", contents_of(tokenizer_path("llama2")));
  EXPECT_TRUE(open_tokenizer(folder.path()).wants_start());
  folder.write("tokenizer_config.json", R"({"add_bos_token": false, "eos_token": {"content": "</s>"}})");
  folder.write("generation_config.json", R"({"eos_token_id": [7, 8]})");
  folder.write("config.json", R"({"vocab_size": 512, "bos_token_id": 5})");
  const Tokenizer tokenizer = open_tokenizer(folder.path());
  EXPECT_FALSE(tokenizer.wants_start());
  EXPECT_EQ(tokenizer.start_id(), 1);
  EXPECT_EQ(Ids(tokenizer.end_ids().begin(), tokenizer.end_ids().end()), (Ids{7, 8, 2}));
  EXPECT_EQ(tokenizer.vocab_size(), 512U);

  const Tokenizer chat = from_gguf(gguf_tokenizer("qwen", "qwen2").key("tokenizer.ggml.eos_token_id", 9U));
  Ids ends = chat.encode("<|endoftext|><|im_end|>", {.special = true});
  ends.insert(ends.begin(), 9);
  EXPECT_EQ(Ids(chat.end_ids().begin(), chat.end_ids().end()), ends);
  EXPECT_FALSE(chat.wants_start());
  EXPECT_TRUE(from_gguf(gguf_tokenizer("llama2")).wants_start());
  EXPECT_FALSE(from_gguf(gguf_tokenizer("llama2").key("tokenizer.ggml.add_bos_token", false)).wants_start());
}

TEST(Tokenizer, WhatIsNotImplementedIsRefusedByName) {
  const auto unsupported = ErrorCode::unsupported, invalid = ErrorCode::invalid_data;
  EXPECT_TRUE(throws([] { from_gguf(gguf_tokenizer("qwen", "future")); }, unsupported, "'future'"));
  EXPECT_TRUE(
      throws([] { from_gguf(GgufBuilder().key("tokenizer.ggml.model", "bert")); }, unsupported, "'bert'"));
  EXPECT_TRUE(throws([] { from_gguf(GgufBuilder()); }, unsupported, "no tokenizer"));
  EXPECT_TRUE(throws([] { edited("qwen", "\"BPE\"", "\"Unigram\""); }, invalid, "'Unigram'"));
  EXPECT_TRUE(throws([] { edited("qwen", "\"NFC\"", "\"Lowercase\""); }, invalid, "'Lowercase'"));
  EXPECT_TRUE(throws([] { edited("qwen", "Isolated", "Contiguous"); }, invalid, "'Contiguous'"));
  EXPECT_TRUE(throws([] { edited("smollm", "Digits", "Whitespace"); }, invalid, "'Whitespace'"));
  EXPECT_TRUE(throws([] { edited("gpt2", "\"dropout\":null", "\"dropout\":0.1"); }, invalid, "dropout"));
  EXPECT_TRUE(throws([] { edited("gpt2", "\"merges\":[", "\"merges\":[\"q zz\","); }, invalid, "'zz'"));
}

TEST(Pattern, FollowsOnigurumaOrRefuses) {
  const auto split = [](std::string_view pattern, std::string_view text) {
    std::vector<std::string> parts;
    cli::Pattern(pattern).split(text, [&](std::string_view part, bool) { parts.emplace_back(part); });
    return joined(parts, "|");
  };
  EXPECT_EQ(split(R"([^a[,.]]+)", "xy,a]z"), "xy|,a|]z");
  EXPECT_EQ(split(R"((?=(\d{3})+$))", "1234567\n12"), "1|234|567\n12");
  EXPECT_TRUE(throws([&] { split(R"([\p{L}&&[^a]])", ""); }, ErrorCode::unsupported, "&&"));
  EXPECT_TRUE(throws([&] { split(R"(\p{N}{1,3}+)", ""); }, ErrorCode::unsupported, "}+"));
  EXPECT_TRUE(throws([&] { split("(a", ""); }, ErrorCode::invalid_data, "parenthesis"));
  EXPECT_TRUE(
      throws([&] { split("(a+)+$", std::string(60, 'a') + "b"); }, ErrorCode::limit_exceeded, "gave up"));
}

TEST(TerminalText, PrintsWholeCharactersAndNoControlSequence) {
  cli::TerminalText text;
  EXPECT_EQ(text.feed("a\xF0\x9F"), "a");
  EXPECT_EQ(text.feed("\xA6"), "");
  EXPECT_EQ(text.feed("\xA9\n\t\r\x1B[2J\xC2"), "\U0001F9A9\n\t\\r\\x1b[2J");
  EXPECT_EQ(text.feed("\x9B\xE4z\xE4\xB8"), "\\u009b\\xe4z");
}

/// Those files belong to llama.cpp. `tools/check --only tokenizers` fetches them.
TEST(Tokenizer, PassesTheTestsOfLlamaCpp) {
  const char* source = std::getenv("LLAMA_CPP_SOURCE");
  if (!source) GTEST_SKIP() << "LLAMA_CPP_SOURCE is not set";
  for (const char* name : {"command-r", "deepseek-coder", "falcon", "gpt-2", "llama-bpe", "llama-spm", "mpt",
                           "phi-3", "qwen2", "qwen35", "refact", "starcoder"}) {
    const std::string path = formatted("{}/models/ggml-vocab-{}.gguf", source, name);
    const Tokenizer tokenizer = open_tokenizer(path);
    const auto texts = parts_of(contents_of(path + ".inp"), "\n__ggml_vocab_test__\n");
    const auto expected = parts_of(contents_of(path + ".out"), "\n");
    ASSERT_EQ(texts.size(), expected.size());
    ASSERT_GT(texts.size(), 40U);
    for (std::size_t i = 0; i < texts.size(); ++i) {
      std::string ids;
      for (const std::int32_t id : tokenizer.encode(texts[i])) ids += formatted(" {}", id);
      EXPECT_EQ(trimmed(ids), trimmed(expected[i])) << name << ": " << texts[i];
    }
  }
}

}  // namespace
}  // namespace llmcore::test
