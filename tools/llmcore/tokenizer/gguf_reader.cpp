#include <algorithm>

#include "base/error.hpp"
#include "tokenizer/patterns.hpp"
#include "tokenizer/readers.hpp"

namespace llmcore::cli {
namespace {

/// A GGUF file holds only the name of its pre-tokenizer.
struct NamedPreTokenizer {
  std::vector<std::string_view> names{};
  std::vector<const char*> patterns{};
  bool whole_words = false;
  /// Unless the file says.
  bool wants_start = false;
};

const NamedPreTokenizer pre_tokenizers[] = {
    {{"gpt-2", "phi-2", "gigachat", "mellum", "mpt", "olmo", "jais", "trillion"}, {patterns::gpt2}},
    {{"smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b"},
     {patterns::digit, patterns::gpt2}},
    {{"llama3", "llama-v3", "llama-bpe", "falcon3", "midm-2.0"}, {patterns::llama3}, true, true},
    {{"dbrx", "smaug-bpe"}, {patterns::llama3}},
    {{"qwen2", "deepseek-r1-qwen", "megrez", "stablelm2"}, {patterns::qwen2}},
    {{"qwen35"}, {patterns::qwen35}},
    {{"tekken", "pixtral"}, {patterns::tekken}, true, true},
    {{"gpt-4o", "llama4"}, {patterns::gpt4o}},
    {{"deepseek-coder"},
     {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", R"([\u4E00-\u9FA5\u0800-\u4E00\uAC00-\uD7FF]+)",
      patterns::digit}},
    {{"falcon"}, {R"([\p{P}$+<=>^~|`]+)", patterns::gpt2, "[0-9][0-9][0-9]"}},
};

/// Chat models end a turn with one of these, which many files do not give as an end token.
constexpr std::string_view usual_end_tokens[] = {"<|im_end|>",    "<|eot_id|>",   "<|eom_id|>",
                                                 "<|end|>",       "</s>",         "<|end_of_text|>",
                                                 "<|endoftext|>", "<end_of_turn>"};

enum class GgufTokenType { normal = 1, unknown, control, user_defined, unused, byte };

template <typename T>
T tokenizer_key(const GgufFile& file, std::string_view name) {
  return take(file.get<T>(formatted("tokenizer.ggml.{}", name)));
}

template <typename T>
std::optional<T> optional_tokenizer_key(const GgufFile& file, std::string_view name) {
  if (!file.find(formatted("tokenizer.ggml.{}", name))) return std::nullopt;
  return tokenizer_key<T>(file, name);
}

/// Some files write "none" as an unsigned -1.
std::optional<std::int32_t> token_id_in(const GgufFile& file, std::string_view role) {
  const auto id = optional_tokenizer_key<std::int64_t>(file, formatted("{}_token_id", role));
  if (!id || *id < 0 || *id > INT32_MAX) return std::nullopt;
  return static_cast<std::int32_t>(*id);
}

void read_byte_level(const GgufFile& file, TokenizerRules& rules) {
  const auto name = optional_tokenizer_key<std::string>(file, "pre");
  if (!name)
    fail(ErrorCode::unsupported, "it names no pre-tokenizer (tokenizer.ggml.pre): convert the model again");
  const auto row = std::find_if(std::begin(pre_tokenizers), std::end(pre_tokenizers), [&](const auto& known) {
    return std::find(known.names.begin(), known.names.end(), *name) != known.names.end();
  });
  if (row == std::end(pre_tokenizers))
    fail(ErrorCode::unsupported, "the pre-tokenizer {} is not implemented", quoted(*name));
  for (const char* pattern : row->patterns) rules.splits.push_back({pattern});
  rules.byte_level = true;
  rules.whole_words = row->whole_words;
  rules.wants_start = row->wants_start;
  for (const std::string& merge : tokenizer_key<std::vector<std::string>>(file, "merges"))
    rules.merges.push_back(split_merge(merge));
}

void read_sentencepiece(const GgufFile& file, TokenizerRules& rules) {
  if (optional_tokenizer_key<bool>(file, "remove_extra_whitespaces").value_or(false))
    fail(ErrorCode::unsupported, "tokenizer.ggml.remove_extra_whitespaces is not implemented");
  if (optional_tokenizer_key<bool>(file, "add_space_prefix").value_or(true))
    rules.normalizer.push_back({.kind = Rewrite::Kind::prefix, .to = " "});
  rules.normalizer.push_back({.kind = Rewrite::Kind::replace, .from = " ", .to = space_mark});
  rules.scores = optional_tokenizer_key<std::vector<float>>(file, "scores").value_or(std::vector<float>());
  if (rules.scores.empty()) rules.scores.resize(rules.tokens.size());
  rules.byte_fallback = rules.fuse_unknown = rules.wants_start = true;
  rules.unknown = token_id_in(file, "unknown").value_or(0);
  rules.start = rules.start.value_or(1);
  if (!token_id_in(file, "eos")) rules.ends.push_back(2);
}

void read_token_types(const GgufFile& file, TokenizerRules& rules) {
  auto types = optional_tokenizer_key<std::vector<std::int32_t>>(file, "token_type")
                   .value_or(std::vector<std::int32_t>(rules.tokens.size(), 1));
  if (types.size() != rules.tokens.size())
    fail(ErrorCode::invalid_data, "there are {} token types for {} tokens", types.size(),
         rules.tokens.size());
  const std::vector<std::int32_t> declared_ends = rules.ends;
  for (std::int32_t id = 0; id < std::ssize(types); ++id) {
    const auto type = static_cast<GgufTokenType>(types[id]);
    const std::string& text = rules.tokens[id];
    const bool is_marked = type == GgufTokenType::control || type == GgufTokenType::unknown;
    // Older converters leave the start and end tokens unmarked.
    const bool is_mark = id == rules.start || std::count(declared_ends.begin(), declared_ends.end(), id) > 0;
    const bool special = is_marked || (is_mark && text.starts_with('<') && text.ends_with('>'));
    if (special || type == GgufTokenType::user_defined) rules.added.push_back({text, id, special});
    if (special && std::count(std::begin(usual_end_tokens), std::end(usual_end_tokens), text) > 0)
      rules.ends.push_back(id);
  }
}

}  // namespace

bool has_tokenizer(const GgufFile& file) {
  const std::string kind = optional_tokenizer_key<std::string>(file, "model").value_or("none");
  return kind != "none" && kind != "no_vocab";
}

std::vector<std::int32_t> end_ids_in(const GgufFile& file) {
  std::vector<std::int32_t> ids;
  for (const char* role : {"eos", "eot", "eom"}) {
    if (const auto id = token_id_in(file, role)) ids.push_back(*id);
  }
  return ids;
}

TokenizerRules rules_from_gguf(const GgufFile& file) {
  if (!has_tokenizer(file)) fail(ErrorCode::unsupported, "it has no tokenizer, so it takes only ids");
  const auto kind = tokenizer_key<std::string>(file, "model");
  if (kind != "gpt2" && kind != "llama") {
    fail(ErrorCode::unsupported,
         "the tokenizer {} is not implemented, only gpt2 (byte-level BPE) and llama (SentencePiece)",
         quoted(kind));
  }
  TokenizerRules rules{.tokens = tokenizer_key<std::vector<std::string>>(file, "tokens"),
                       .start = token_id_in(file, "bos"),
                       .ends = end_ids_in(file)};
  kind == "gpt2" ? read_byte_level(file, rules) : read_sentencepiece(file, rules);
  rules.wants_start = optional_tokenizer_key<bool>(file, "add_bos_token").value_or(rules.wants_start);
  read_token_types(file, rules);
  return rules;
}

}  // namespace llmcore::cli
