// Tells a story with a Llama model, once plainly and once with speculation. Usage: story MODEL.gguf

#include "llama.hpp"

namespace {

constexpr std::size_t story_tokens = 200;
constexpr std::size_t most_drafted = 8;

struct Story {
  std::vector<std::int32_t> tokens;
  std::size_t passes;
};

Story tell(Llama& llama, std::int32_t first_token, std::size_t draft_tokens) {
  auto drafter = must(llmcore::Drafter::create({.max_tokens = draft_tokens}));
  must(drafter.append(first_token));
  std::size_t passes = 0;
  for (; drafter.history().size() < story_tokens; ++passes) {
    const std::size_t known = drafter.history().size();
    const llmcore::Draft draft = must(drafter.draft(story_tokens - known - 1));
    std::vector<std::int32_t> batch{drafter.history().back()};
    batch.insert(batch.end(), draft.tokens.begin(), draft.tokens.end());
    const std::vector<std::int32_t>& best = llama.best_after(batch, known - 1);
    std::size_t accepted = 0;
    while (accepted < draft.tokens.size() && draft.tokens[accepted] == best[accepted]) ++accepted;
    must(drafter.append(std::span(best).first(accepted + 1)));
  }
  return {{drafter.history().begin(), drafter.history().end()}, passes};
}

}  // namespace

int main(int argc, char** argv) {
  require(argc == 2, "usage: story MODEL.gguf");
  const auto file = must(llmcore::GgufFile::open(argv[1]));
  Llama llama(file, must(llmcore::Backend::cpu({must(llmcore::make_thread_pool(2))})), story_tokens,
              most_drafted + 1);
  const auto first_token = must(file.get<std::int32_t>("tokenizer.ggml.bos_token_id"));
  const Story plain = tell(llama, first_token, 0);
  const Story speculated = tell(llama, first_token, most_drafted);
  require(speculated.tokens == plain.tokens, "speculation changed the story");
  require(speculated.passes < plain.passes, "speculation saved no pass");

  const auto pieces = must(file.get<std::vector<std::string>>("tokenizer.ggml.tokens"));
  std::string text;
  for (const std::int32_t token : std::span(plain.tokens).subspan(1)) text += pieces[token];
  const std::string_view space = "▁";
  for (std::size_t at = 0; (at = text.find(space, at)) != std::string::npos;)
    text.replace(at, space.size(), " ");
  std::printf("%s\n%zu passes, or %zu with drafts\n", text.c_str(), plain.passes, speculated.passes);
}
