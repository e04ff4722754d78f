#include <filesystem>

#include "gpu/vulkan/on_vulkan.hpp"
#include "support/files.hpp"
#include "support/locations.hpp"
#include "support/run_cli.hpp"

namespace llmcore::test {
namespace {

TEST_F(OnVulkan, TheCommandKeepsPipelinesInTheCacheFolderAndReplacesDamagedOnes) {
  const TemporaryFolder folder;
  const auto decode = [&](std::string_view backend) {
    const CliRun run = run_shell(
        folder.path(),
        formatted("XDG_CACHE_HOME=\"$PWD\" llmcore dequant '{}' token_embd.weight --backend {} -o - 2> notes",
                  source_path("tests/fixtures/quant/random.gguf"), backend));
    EXPECT_EQ(run.status, 0) << contents_of(folder.path("notes"));
    return run.out;
  };
  const std::string expected = decode("cpu");
  EXPECT_FALSE(std::filesystem::exists(folder.path("llmcore")));
  EXPECT_EQ(decode("vulkan"), expected);
  const std::string name = "llmcore/vulkan.pipelines";
  const std::string damaged = contents_of(folder.path(name)).replace(12, 4, "junk");
  folder.write(name, damaged);
  EXPECT_EQ(decode("vulkan"), expected);
  EXPECT_NE(contents_of(folder.path(name)), damaged);
}

}  // namespace
}  // namespace llmcore::test
