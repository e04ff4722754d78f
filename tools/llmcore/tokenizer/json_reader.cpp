#include <algorithm>

#include "base/error.hpp"
#include "tokenizer/patterns.hpp"
#include "tokenizer/readers.hpp"

namespace llmcore::cli {
namespace {

bool flag_in(const Json& object, std::string_view key, bool otherwise = false) {
  const auto value = object.find(key);
  return value ? value->boolean() : otherwise;
}

std::string text_in(const Json& object, std::string_view key, const std::string& otherwise = {}) {
  const auto value = object.find(key);
  return value ? value->string() : otherwise;
}

std::int32_t token_id_of(const Json& id) { return id.integer<std::int32_t>(0, max_tokens - 1); }

[[noreturn]] void refuse_setting(const Json& setting) {
  setting.refuse(formatted("{} is not implemented",
                           quoted(setting.node->is_string() ? setting.string() : setting.text())));
}

/// Calls `use` with the step, or with those that a "Sequence" has under the key `list`.
void for_each_step(const std::optional<Json>& step, std::string_view list,
                   const std::function<void(const Json&)>& use) {
  if (!step) return;
  if ((*step)["type"].string() != "Sequence") return use(*step);
  for (const Json& inner : (*step)[list].items()) for_each_step(inner, list, use);
}

Rewrite read_normalizer(const Json& step) {
  using Kind = Rewrite::Kind;
  const std::string type = step["type"].string();
  for (const auto& [name, kind] :
       {std::pair{"NFC", Kind::nfc}, {"NFD", Kind::nfd}, {"NFKC", Kind::nfkc}, {"NFKD", Kind::nfkd}}) {
    if (type == name) return {.kind = kind};
  }
  if (type == "Prepend") return {.kind = Kind::prefix, .to = step["prepend"].string()};
  if (type != "Replace") refuse_setting(step["type"]);
  const std::string from = text_in(step["pattern"], "String");
  if (from.empty()) refuse_setting(step["pattern"]);
  return {.kind = Kind::replace, .from = from, .to = step["content"].string()};
}

Split read_split(const Json& step) {
  const std::string behavior = step["behavior"].string();
  const bool matches_only = behavior == "Removed" && flag_in(step, "invert");
  if (behavior != "Isolated" && !matches_only) refuse_setting(step["behavior"]);
  if (const auto pattern = step["pattern"].find("Regex")) return {pattern->string(), matches_only};
  std::string pattern;
  const std::string literal = step["pattern"]["String"].string();
  for (std::string_view rest = literal; !rest.empty();)
    pattern += formatted("\\x{{{:X}}}", static_cast<unsigned>(pop_code_point(rest)));
  return {pattern, matches_only};
}

void read_metaspace(const Json& step, TokenizerRules& rules) {
  if (step["replacement"].string() != space_mark) refuse_setting(step["replacement"]);
  const std::string scheme =
      flag_in(step, "add_prefix_space", true) ? text_in(step, "prepend_scheme", "always") : "never";
  if (scheme != "always" && scheme != "first" && scheme != "never") refuse_setting(step["prepend_scheme"]);
  rules.late_normalizer.push_back({.kind = Rewrite::Kind::replace, .from = " ", .to = space_mark});
  if (scheme != "never") {
    rules.late_normalizer.push_back({.kind = Rewrite::Kind::prefix,
                                     .to = space_mark,
                                     .unless_present = true,
                                     .only_at_start = scheme == "first"});
  }
  if (flag_in(step, "split", true)) rules.splits.push_back({formatted("{0}[^{0}]*", space_mark)});
}

void read_pre_tokenizer(const Json& step, TokenizerRules& rules) {
  const std::string type = step["type"].string();
  const bool rewrites =
      type == "Metaspace" || (type == "ByteLevel" && flag_in(step, "add_prefix_space", true));
  if (rewrites && !rules.splits.empty())
    step.refuse("adding or replacing spaces after a split is not implemented");
  // Such a step would see bytes spelt as letters.
  if (rules.byte_level) step.refuse(formatted("{} after ByteLevel is not implemented", quoted(type)));
  if (type == "Split") {
    rules.splits.push_back(read_split(step));
  } else if (type == "Digits") {
    rules.splits.push_back(
        {formatted("{}{}", patterns::digit, flag_in(step, "individual_digits") ? "" : "+")});
  } else if (type == "Metaspace") {
    read_metaspace(step, rules);
  } else if (type == "ByteLevel") {
    rules.byte_level = true;
    if (rewrites)
      rules.late_normalizer.push_back({.kind = Rewrite::Kind::prefix, .to = " ", .unless_present = true});
    if (flag_in(step, "use_regex", true)) rules.splits.push_back({patterns::gpt2});
  } else {
    refuse_setting(step["type"]);
  }
}

std::string& token_with_id(TokenizerRules& rules, std::int32_t id) {
  rules.tokens.resize(std::max<std::size_t>(rules.tokens.size(), id + 1));
  return rules.tokens[id];
}

void read_bpe_model(const Json& model, TokenizerRules& rules) {
  // The oldest files give no type.
  if (text_in(model, "type", "BPE") != "BPE") refuse_setting(model["type"]);
  if (!model.find("merges")) model.refuse("only BPE is implemented, and this has no merges");
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!text_in(model, key).empty()) refuse_setting(model[key]);
  }
  if (const auto dropout = model.find("dropout"); dropout && dropout->number() != 0) refuse_setting(*dropout);
  for (auto& [token, id] : model["vocab"].members()) {
    std::string& slot = token_with_id(rules, token_id_of(id));
    if (!slot.empty()) id.refuse(formatted("{} has the same id", quoted(slot)));
    slot = std::move(token);
  }
  for (const Json& merge : model["merges"].items()) {
    rules.merges.push_back(merge.node->is_string() ? split_merge(merge.string())
                                                   : std::pair(merge.at(0).string(), merge.at(1).string()));
  }
  if (const auto unknown = model["vocab"].find(text_in(model, "unk_token")))
    rules.unknown = token_id_of(*unknown);
  rules.fuse_unknown = flag_in(model, "fuse_unk");
  rules.byte_fallback = flag_in(model, "byte_fallback");
  rules.whole_words = flag_in(model, "ignore_merges");
}

void read_added_token(const Json& token, TokenizerRules& rules) {
  if (flag_in(token, "single_word")) refuse_setting(token["single_word"]);
  const bool special = flag_in(token, "special");
  rules.added.push_back({.text = token["content"].string(),
                         .id = token_id_of(token["id"]),
                         .special = special,
                         .normalized = flag_in(token, "normalized", !special),
                         .strips_left = flag_in(token, "lstrip"),
                         .strips_right = flag_in(token, "rstrip")});
  token_with_id(rules, rules.added.back().id);
}

/// A template that puts a token before the text asks for it as the start token.
void read_post_processor(const Json& step, TokenizerRules& rules) {
  if (step["type"].string() != "TemplateProcessing" || step["single"].size() == 0) return;
  const auto first = step["single"].at(0).find("SpecialToken");
  if (!first) return;
  rules.start = token_id_of(step["special_tokens"][(*first)["id"].string()]["ids"].at(0));
  rules.wants_start = true;
}

}  // namespace

std::pair<std::string, std::string> split_merge(const std::string& merge) {
  const std::size_t space = merge.find(' ', 1);
  if (space == std::string::npos) fail(ErrorCode::invalid_data, "the merge {} is not a pair", quoted(merge));
  return {merge.substr(0, space), merge.substr(space + 1)};
}

TokenizerRules rules_from_json(const Json& tokenizer) {
  TokenizerRules rules;
  read_bpe_model(tokenizer["model"], rules);
  for_each_step(tokenizer.find("normalizer"), "normalizers",
                [&](const Json& step) { rules.normalizer.push_back(read_normalizer(step)); });
  for_each_step(tokenizer.find("pre_tokenizer"), "pretokenizers",
                [&](const Json& step) { read_pre_tokenizer(step, rules); });
  for_each_step(tokenizer.find("post_processor"), "processors",
                [&](const Json& step) { read_post_processor(step, rules); });
  if (const auto added = tokenizer.find("added_tokens")) {
    for (const Json& token : added->items()) read_added_token(token, rules);
  }
  return rules;
}

}  // namespace llmcore::cli
