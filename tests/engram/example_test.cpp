// The examples of docs/engram.md, with an engine that only records what it is given.

#include <gtest/gtest.h>

#include "engram/tiny_model.hpp"
#include "llmcore/engram/model.hpp"
#include "support/expect.hpp"

namespace {

struct Engine {
  static constexpr uint32_t layers = 16;
  void run_layer(uint32_t /*layer*/) { ++layers_run; }
  void add_engram(uint32_t layer, std::span<const float> rows) {
    added_before.push_back(layer);
    received.insert(received.end(), rows.begin(), rows.end());
  }

  size_t layers_run = 0;
  std::vector<uint32_t> added_before;
  std::vector<float> received;
};

// [example engram-decode-loop]
llmcore::Result<void> decode(Engine& engine, const llmcore::EngramModel& model,
                             std::span<const int32_t> tokens) {
  std::vector<uint32_t> ids(model.layout().ids_per_token());
  std::vector<float> rows(model.values_per_token());  // Before the reader, so that it outlives it.
  auto reader = model.make_reader();
  if (!reader) return reader.error();
  const size_t tables = model.tables().size(), per_table = rows.size() / tables;

  llmcore::EngramHistory history;
  for (const int32_t token : tokens) {
    if (auto hashed = model.hasher().hash(history, {&token, 1}, ids); !hashed) return hashed;
    if (auto started = reader->start(ids, rows); !started) return started;

    for (uint32_t layer = 0, table = 0; layer < Engine::layers; ++layer) {
      if (table < tables && model.layer_ids()[table] == layer) {
        if (auto arrived = reader->wait(table); !arrived) return arrived;
        engine.add_engram(layer, std::span(rows).subspan(table++ * per_table, per_table));
      }
      engine.run_layer(layer);  // The rows of later tables arrive meanwhile.
    }
  }
  return {};
}
// [end]

TEST(EngramExamples, TheDecodeLoopFeedsEachTableToItsLayer) {
  using namespace llmcore::test;
  const TinyModel tiny;
  Engine engine;
  ASSERT_TRUE(succeeds(decode(engine, llmcore::take(llmcore::EngramModel::open(tiny.path)),
                              std::span(tiny.golden.tokens).first(2))));
  EXPECT_EQ(engine.layers_run, 32u);
  EXPECT_EQ(engine.added_before, (std::vector<uint32_t>{1, 14, 1, 14}));
  EXPECT_EQ(crcs_of(engine.received, 48 * 256), (std::vector{tiny.token_crcs[0], tiny.token_crcs[1]}));
}

TEST(EngramExamples, ADraftIsCommittedInPart) {
  const auto hasher = *llmcore::EngramHasher::create_header_only(llmcore::deepseek_v41_engram);
  const std::vector<int32_t> prompt{11, 12, 13, 14}, draft{21, 22, 23, 24, 25};
  std::vector<uint32_t> ids(draft.size() * hasher.layout().ids_per_token());

  llmcore::EngramHistory history = *hasher.history_after(prompt);
  llmcore::EngramHistory trial = history;  // Hash the draft on a copy.
  const auto hashed = hasher.hash(trial, draft, ids);
  const auto committed = hasher.advance(history, std::span(draft).first(2));  // Two were accepted.
  EXPECT_TRUE(hashed && committed);
  EXPECT_EQ(std::vector(history.ids.begin(), history.ids.begin() + 3), (std::vector{22, 21, 14}));
}

}  // namespace
