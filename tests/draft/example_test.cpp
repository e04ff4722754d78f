// The examples of docs/drafting.md.

#include <gtest/gtest.h>

#include <chrono>

#include "draft/helpers.hpp"
#include "llmcore/draft/sizer.hpp"
#include "support/expect.hpp"
#include "support/synthetic_text.hpp"

namespace {

using llmcore::test::Tokens;

/// A model that recites a text, and goes astray as soon as its cache holds a wrong token.
class Model {
 public:
  explicit Model(Tokens text) : text_(std::move(text)) {}

  Tokens forward(std::span<const std::int32_t> rows) {
    ++passes_;
    Tokens best;
    for (const std::int32_t token : rows) {
      cache_.push_back(token);
      best.push_back(std::equal(cache_.begin(), cache_.end(), text_.begin()) ? text_.at(cache_.size()) : 0);
    }
    return best;
  }

  /// The choice after `newest`, and after each token of `draft`.
  Tokens forward_tree(std::int32_t newest, const llmcore::Draft& draft) {
    Tokens best = forward({&newest, 1});
    const auto position = static_cast<std::ptrdiff_t>(cache_.size());
    std::vector<std::ptrdiff_t> ends{position};  // 0 for a path that has gone astray.
    for (std::size_t i = 0; i < draft.tokens.size(); ++i) {
      const std::ptrdiff_t start = ends[draft.parents[i] + 1];
      ends.push_back(start != 0 && text_.at(start) == draft.tokens[i] ? start + 1 : 0);
      best.push_back(ends.back() == 0 ? 0 : text_.at(ends.back()));
    }
    return best;
  }

  void keep_in_cache(std::int32_t token) { cache_.push_back(token); }
  void keep_cache(std::size_t length) { cache_.resize(length); }
  std::size_t passes() const { return passes_; }

 private:
  Tokens text_;
  Tokens cache_;
  std::size_t passes_ = 0;
};

// [example draft-loop]
// model.forward(rows) adds the rows to the model's cache, and returns the best next token after each.
llmcore::Result<Tokens> generate(Model& model, llmcore::Drafter& drafter, const Tokens& prompt,
                                 std::size_t count, std::int32_t end_of_text) {
  drafter.clear();
  if (auto added = drafter.append(prompt); !added) return added.error();
  Tokens output;
  Tokens fresh{model.forward(prompt).back()};
  while (true) {
    for (const std::int32_t token : fresh) {
      output.push_back(token);
      if (token == end_of_text || output.size() >= count) return output;
    }
    if (auto added = drafter.append(fresh); !added) return added.error();
    const auto draft = drafter.draft(count - output.size() - 1);  // The pass adds a token of its own.
    if (!draft) return draft.error();

    Tokens rows{output.back()};
    rows.insert(rows.end(), draft->tokens.begin(), draft->tokens.end());
    fresh = model.forward(rows);
    std::size_t accepted = 0;
    while (accepted < draft->tokens.size() && draft->tokens[accepted] == fresh[accepted]) ++accepted;
    fresh.resize(accepted + 1);
    model.keep_cache(drafter.history().size() + accepted);  // Forget the rejected rows.
  }
}
// [end]

llmcore::Result<Tokens> tree_pass(Model& model, llmcore::Drafter& drafter, llmcore::DraftSizer& sizer,
                                  std::size_t left) {
  // [example draft-tree]
  const auto offered = drafter.draft(left - 1);
  if (!offered) return offered.error();
  const llmcore::Draft draft = sizer.trim(*offered);

  const auto start = std::chrono::steady_clock::now();
  const Tokens best = model.forward_tree(drafter.history().back(), draft);  // Row i + 1 is token i.
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;

  Tokens fresh{best[0]};
  for (auto node = draft.child(-1, fresh.back()); node; node = draft.child(*node, fresh.back())) {
    model.keep_in_cache(draft.tokens[*node]);
    fresh.push_back(best[*node + 1]);
  }
  sizer.record(draft, fresh.size() - 1, time.count());
  // [end]
  return fresh;
}

llmcore::Result<void> build_table(const std::vector<Tokens>& documents, const std::string& path) {
  // [example draft-build]
  auto builder = llmcore::DraftBuilder::create({.vocab_size = 50257, .memory_limit = 256 << 20});
  if (!builder) return builder.error();
  for (const Tokens& document : documents) {
    if (auto added = builder->add(document); !added) return added;
    if (auto ended = builder->end_stream(); !ended) return ended;
  }
  return builder->write_file(path);
  // [end]
}

llmcore::Result<llmcore::Drafter> open_drafter(const std::string& path, std::int32_t end_of_text) {
  // [example draft-open]
  const auto table = llmcore::DraftTable::open(path, 50257);  // Once, for all requests.
  if (!table) return table.error();
  return llmcore::Drafter::create({.table = *table, .stop_tokens = {end_of_text}});
  // [end]
}

TEST(DraftingManual, SpeculationSavesPassesAndChangesNothing) {
  using namespace llmcore::test;
  const TemporaryFolder folder;
  ASSERT_TRUE(succeeds(build_table({synthetic_text(50'000, 50257, 1)}, folder.path("table"))));
  llmcore::Drafter drafter = llmcore::take(open_drafter(folder.path("table"), 50256));

  Tokens text = synthetic_text(400, 50257, 2);
  std::erase(text, 50256);
  text[310] = 50256;
  const Tokens prompt(text.begin(), text.begin() + 10);
  for (const std::size_t count : {1, 2, 150, 1000}) {
    Model model(text);
    const Tokens expected(text.begin() + 10, text.begin() + 10 + std::min<std::size_t>(count, 301));
    EXPECT_EQ(llmcore::take(generate(model, drafter, prompt, count, 50256)), expected);
    EXPECT_TRUE(count < 100 || model.passes() < expected.size() * 0.8) << model.passes();
  }
}

TEST(DraftingManual, TreesChangeNothingEither) {
  using namespace llmcore::test;
  const Tokens text = synthetic_text(400, 300, 2);
  Model model(text);
  llmcore::Drafter drafter = drafter_after(std::span(text).first(1), {.tree = true});
  llmcore::DraftSizer sizer;
  while (drafter.history().size() < text.size()) {
    const Tokens fresh =
        llmcore::take(tree_pass(model, drafter, sizer, text.size() - drafter.history().size()));
    ASSERT_TRUE(succeeds(drafter.append(fresh)));
  }
  EXPECT_EQ(copy_of(drafter.history()), text);
}

}  // namespace
