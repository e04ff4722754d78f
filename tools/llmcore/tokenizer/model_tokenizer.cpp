#include "tokenizer/model_tokenizer.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "io/system/path.hpp"
#include "llmcore/scorer/sentence_model.hpp"
#include "tokenizer/readers.hpp"

namespace llmcore::cli {
namespace {

constexpr std::uint64_t max_tokenizer_bytes = std::uint64_t{1} << 27;
constexpr JsonLimits tokenizer_limits{.values = 1 << 22, .compounds = 1 << 22};

bool names_folder(const std::string& path) { return path != "-" && is_folder(path); }

bool names_tokenizer_json(const std::string& path) {
  return path.ends_with(".json") && !path.ends_with(".index.json");
}

void read_if_present(const std::string& path, const std::function<void(const Json&)>& use) {
  if (path_exists(path)) read_json_file(path, max_tokenizer_bytes, use, tokenizer_limits);
}

/// Nothing for a model that came through a pipe, or has a file format of its own.
std::optional<std::string> checkpoint_folder(const TensorFile& model) {
  if (model.gguf() || model.paths().empty() || model.paths()[0] == "-") return std::nullopt;
  if (take(SentenceModel::summarize(model.safetensors()[0]))) return std::nullopt;
  return parent_of(model.paths()[0]);
}

std::vector<std::int32_t> configured_end_ids(const std::string& folder) {
  std::vector<std::int32_t> ids;
  for (const char* name : {"generation_config.json", "config.json"}) {
    read_if_present(path_in(folder, name), [&](const Json& config) {
      const auto ends = config.find("eos_token_id");
      if (!ends) return;
      for (const Json& id : ends->node->is_array() ? ends->items() : std::vector{*ends})
        ids.push_back(id.integer<std::int32_t>());
    });
  }
  return ids;
}

/// A token that tokenizer_config.json gives by its text, bare or in an object.
std::optional<std::int32_t> configured_token(const Json& config, std::string_view key,
                                             const TokenizerRules& rules) {
  const auto entry = config.find(key);
  if (!entry) return std::nullopt;
  const std::string text = (entry->node->is_string() ? *entry : (*entry)["content"]).string();
  for (const AddedToken& token : rules.added) {
    if (token.text == text) return token.id;
  }
  const auto found = std::find(rules.tokens.begin(), rules.tokens.end(), text);
  if (text.empty() || found == rules.tokens.end()) return std::nullopt;
  return static_cast<std::int32_t>(found - rules.tokens.begin());
}

Tokenizer read_tokenizer_json(const std::string& path) {
  TokenizerRules rules;
  read_json_file(
      path, max_tokenizer_bytes, [&](const Json& json) { rules = rules_from_json(json); }, tokenizer_limits);
  const std::string folder = parent_of(path);
  rules.ends = configured_end_ids(folder);
  read_if_present(path_in(folder, "tokenizer_config.json"), [&](const Json& config) {
    if (!rules.start) rules.start = configured_token(config, "bos_token", rules);
    if (const auto end = configured_token(config, "eos_token", rules)) rules.ends.push_back(*end);
    if (const auto wanted = config.find("add_bos_token")) rules.wants_start = wanted->boolean();
  });
  read_if_present(path_in(folder, "config.json"), [&](const Json& config) {
    if (const auto size = config.find("vocab_size"))
      rules.tokens.resize(std::max(rules.tokens.size(), size->integer<std::size_t>(0, max_tokens)));
    const auto start = config.find("bos_token_id");
    if (!rules.start && start && start->integer<std::size_t>() < rules.tokens.size())
      rules.start = start->integer<std::int32_t>();
  });
  return within(path, [&] { return Tokenizer(std::move(rules)); });
}

Tokenizer read_tokenizer_in(const std::string& folder) {
  if (path_exists(path_in(folder, "tokenizer.json")))
    return read_tokenizer_json(path_in(folder, "tokenizer.json"));
  const std::string name = folder.empty() ? "." : folder;
  for (const char* other : {"tokenizer.model", "vocab.json", "vocab.txt", "tekken.json"}) {
    if (!path_exists(path_in(folder, other))) continue;
    fail(ErrorCode::unsupported,
         "{}: it has {} but no tokenizer.json, which transformers writes when it saves a tokenizer",
         printable(name), other);
  }
  fail(ErrorCode::unsupported, "{}: it has no tokenizer.json, so it takes only ids", printable(name));
}

Tokenizer character_tokenizer(const SentenceModel& model) {
  if (!model.has_vocabulary()) fail(ErrorCode::unsupported, "it has no vocabulary, so it takes only ids");
  TokenizerRules rules{
      .unknown = SentenceModel::unknown_id, .start = SentenceModel::bos_id, .wants_start = true};
  for (std::int32_t id = 0; static_cast<std::size_t>(id) < model.config().vocab_size; ++id) {
    rules.tokens.emplace_back(model.token(id));
    if (id >= SentenceModel::reserved_ids) continue;
    rules.added.push_back({.text = rules.tokens.back(), .id = id, .special = true});
    rules.ends.push_back(id);
  }
  return Tokenizer(std::move(rules));
}

}  // namespace

Tokenizer tokenizer_of(const TensorFile& model) {
  if (model.gguf()) return within(model.name(), [&] { return Tokenizer(rules_from_gguf(*model.gguf())); });
  if (const auto folder = checkpoint_folder(model)) return read_tokenizer_in(*folder);
  const SentenceModel loaded = take(SentenceModel::load(model));
  return within(model.name(), [&] { return character_tokenizer(loaded); });
}

Tokenizer open_tokenizer(const std::string& model) {
  if (names_folder(model)) return read_tokenizer_in(model);
  if (names_tokenizer_json(model)) return read_tokenizer_json(model);
  return tokenizer_of(take(TensorFile::open(model)));
}

std::vector<std::string> model_paths(const std::string& model) {
  std::vector<std::string> paths{model};
  if (names_folder(model) || is_regular_file(model)) {
    if (const auto file = TensorFile::open(model))
      paths.insert(paths.end(), file->paths().begin(), file->paths().end());
  }
  const std::string folder = names_folder(model) ? model : parent_of(model);
  for (const char* name :
       {"tokenizer.json", "tokenizer_config.json", "config.json", "generation_config.json"})
    paths.push_back(path_in(folder, name));
  return paths;
}

bool has_tokenizer(const TensorFile& model) {
  if (model.gguf()) return has_tokenizer(*model.gguf());
  if (const auto folder = checkpoint_folder(model)) return path_exists(path_in(*folder, "tokenizer.json"));
  const auto summary = take(SentenceModel::summarize(model.safetensors()[0]));
  return summary && summary->has_vocabulary;
}

std::vector<std::int32_t> end_ids_of(const TensorFile& model) {
  if (model.gguf()) return within(model.name(), [&] { return end_ids_in(*model.gguf()); });
  const auto folder = checkpoint_folder(model);
  return folder ? configured_end_ids(*folder) : std::vector<std::int32_t>();
}

}  // namespace llmcore::cli
