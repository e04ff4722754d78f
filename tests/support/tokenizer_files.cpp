#include "support/tokenizer_files.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "io/json.hpp"
#include "llmcore/io/gguf.hpp"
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

GgufBuilder llama_with_letters(std::string_view tokenizer_kind) {
  const GgufFile model = take(GgufFile::open(fixture_path("scorer/families/llama.gguf")));
  GgufBuilder file;
  for (const GgufValue& value : model.metadata()) {
    if (!value.key().starts_with("tokenizer."))
      file.raw_key(value.key(), static_cast<std::uint32_t>(value.type()), as_text(value.encoded()));
  }
  for (const GgufTensor& tensor : model.tensors())
    file.tensor(tensor.name, tensor.extents, tensor.ggml_id, as_text(take(model.matrix(tensor.name)).bytes));
  std::vector<std::string> tokens{"<unk>", "<s>", "</s>", "\u2581"};
  for (const char* space : {"", "\u2581"}) {
    for (char letter = 'a'; letter <= 'z'; ++letter) tokens.push_back(formatted("{}{}", space, letter));
  }
  for (const int byte : {0x0A, 0x1B, 0x0D, 0x07, 0xC2, 0x9B, 0xE4, 0xB8, 0x96, 0xFF})
    tokens.push_back(formatted("<0x{:02X}>", byte));
  std::vector<std::int32_t> types(tokens.size(), 1);
  std::fill_n(types.begin(), 3, 3);
  file.key("tokenizer.ggml.model", tokenizer_kind).key("tokenizer.ggml.tokens", tokens);
  return file.key("tokenizer.ggml.token_type", types);
}

}  // namespace llmcore::test
