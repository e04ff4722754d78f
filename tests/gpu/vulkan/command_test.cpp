#include "gpu/vulkan/on_vulkan.hpp"
#include "io/system/path.hpp"
#include "support/files.hpp"
#include "support/locations.hpp"
#include "support/run_cli.hpp"
#include "support/system.hpp"

namespace llmcore::test {
namespace {

TEST_F(OnVulkan, TheCommandKeepsPipelinesInTheCacheFolderAndReplacesDamagedOnes) {
  const TemporaryFolder folder;
  const auto decode = [&](const std::string& backend) {
    const char* const variable = on_windows ? "LOCALAPPDATA" : "XDG_CACHE_HOME";
    const std::string usual = os::environment_variable(variable).value_or("");
    set_environment_variable(variable, folder.path("缓存"));
    const CliRun run = run_cli(
        {"dequant", fixture_path("quant/random.gguf"), "token_embd.weight", "--backend", backend, "-o", "-"});
    set_environment_variable(variable, usual);
    EXPECT_EQ(run.status, 0) << run.err;
    return run.out;
  };
  const std::string expected = decode("cpu");
  EXPECT_FALSE(path_exists(folder.path("缓存/llmcore")));
  EXPECT_EQ(decode("vulkan"), expected);
  const std::string name = "缓存/llmcore/vulkan.pipelines";
  const std::string damaged = contents_of(folder.path(name)).replace(12, 4, "junk");
  folder.write(name, damaged);
  EXPECT_EQ(decode("vulkan"), expected);
  EXPECT_NE(contents_of(folder.path(name)), damaged);
}

}  // namespace
}  // namespace llmcore::test
