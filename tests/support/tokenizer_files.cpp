#include "support/tokenizer_files.hpp"

#include <algorithm>

#include "io/json.hpp"
#include "support/files.hpp"
#include "support/locations.hpp"

namespace llmcore::test {

std::string tokenizer_path(std::string_view name) {
  return fixture_path(formatted("tokenizer/{}.json", name));
}

GgufBuilder gguf_tokenizer(std::string_view name, std::string_view pre_tokenizer, GgufBuilder file) {
  constexpr std::int32_t normal = 1, control = 3, user_defined = 4;
  const Json json = Json::parse(contents_of(tokenizer_path(name)));
  std::vector<std::string> tokens;
  std::vector<std::int32_t> types;
  const auto put = [&](const Json& id, const std::string& text, std::int32_t type) {
    const auto index = id.integer<std::size_t>();
    tokens.resize(std::max(tokens.size(), index + 1));
    types.resize(tokens.size());
    tokens[index] = text;
    types[index] = type;
  };
  for (const auto& [text, id] : json["model"]["vocab"].members()) put(id, text, normal);
  for (const Json& token : json["added_tokens"].items())
    put(token["id"], token["content"].string(), token["special"].boolean() ? control : user_defined);
  file.key("tokenizer.ggml.tokens", tokens).key("tokenizer.ggml.token_type", types);

  if (pre_tokenizer.empty()) {
    std::vector<float> scores;
    while (scores.size() < tokens.size()) scores.push_back(-static_cast<float>(scores.size()));
    return file.key("tokenizer.ggml.model", "llama").key("tokenizer.ggml.scores", scores);
  }
  std::vector<std::string> merges;
  for (const Json& pair : json["model"]["merges"].items())
    merges.push_back(formatted("{} {}", pair.at(0).string(), pair.at(1).string()));
  return file.key("tokenizer.ggml.model", "gpt2")
      .key("tokenizer.ggml.pre", pre_tokenizer)
      .key("tokenizer.ggml.merges", merges);
}

}  // namespace llmcore::test
