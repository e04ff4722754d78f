// Files that earlier releases wrote or read. tests/fixtures/README.md lists them, and they never change.

#include "llmcore/io/layout_file.hpp"
#include "llmcore/quant/layouts.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/locations.hpp"
#include "support/run_cli.hpp"

namespace llmcore::test {
namespace {

TEST(StoredFiles, DraftTablesStillDraft) {
  const auto draft = [](std::string_view table, const std::string& history) {
    return run_cli({"draft", "next", "--table", fixture_path(table), "--mode", "table", "-k", "6", "--json",
                    history})
        .json_lines()
        .at(0)["draft"]
        .integers<int>();
  };
  EXPECT_EQ(draft("draft/native-v1.bin", "70000"), (std::vector{1, 199999, 1, 131072, 0, 70000}));
  EXPECT_EQ(draft("draft/native-v2.bin", "4,199999").at(1), 199999);
  EXPECT_EQ(draft("draft/native-v2-built.bin", "50000"), (std::vector{1, 40000, 1, 300, 0, 50000}));
  EXPECT_EQ(draft("draft/ember-v1.bin", "50000"), (std::vector{1, 40000, 1, 300, 0, 50000}));
}

TEST(StoredFiles, LayoutFilesStillDescribeTheirFormats) {
  EXPECT_TRUE(take(layout_from_file(fixture_path("quant/q5_K-v1.json"))) == layouts::q5_K);
  EXPECT_TRUE(take(layout_from_file(fixture_path("quant/nvfp4-v1.json"))) == layouts::nvfp4);
}

TEST(StoredFiles, AConvertedModelStillScoresAsTransformersDoes) {
  const std::string cases = fixture_path("scorer/tiny-gpt2.jsonl");
  const auto golden = CliRun{.out = contents_of(cases)}.json_lines();
  for (const char* model : {"scorer/converted-v1.safetensors", "scorer/converted-v2.safetensors"}) {
    const auto replies =
        run_cli({"score", "--model", fixture_path(model), "--batch", cases, "--json"}).json_lines();
    ASSERT_EQ(replies.size(), 3U);
    for (std::size_t i = 0; i < replies.size(); ++i) {
      for (std::size_t text = 0; text < golden[i]["scores"].size(); ++text)
        EXPECT_NEAR(replies[i]["scores"].at(text).number(), golden[i]["scores"].at(text).number(), 0.5)
            << model;
    }
  }
}

}  // namespace
}  // namespace llmcore::test
