#include "gpu/pipeline_file.hpp"

#include <gtest/gtest.h>

#include <filesystem>

#include "support/files.hpp"

namespace llmcore::gpu {
namespace {

using Saved = std::vector<std::uint8_t>;

class RememberingApi final : public Api {
 public:
  const Capabilities& capabilities() const override { return capabilities_; }
  std::unique_ptr<Memory> allocate(std::uint64_t, MemoryKind) override { return nullptr; }
  std::unique_ptr<Pipeline> compile(std::string_view, std::span<const std::uint32_t>) override {
    return nullptr;
  }
  std::unique_ptr<Commands> make_commands() override { return nullptr; }
  Saved saved_pipelines() override { return known; }
  void restore_pipelines(std::span<const std::byte> saved) override {
    for (const std::byte byte : saved) known.push_back(static_cast<std::uint8_t>(byte));
  }

  Saved known;

 private:
  Capabilities capabilities_;
};

/// One run of a program, which ends up knowing `pipelines`. Returns those that it started with.
Saved run_with(const std::string& path, const Saved& pipelines) {
  RememberingApi api;
  PipelineFile file(api, path);
  Saved restored = std::exchange(api.known, pipelines);
  file.update();
  return restored;
}

TEST(PipelineFile, KeepsPipelinesBetweenRuns) {
  const test::TemporaryFolder folder;
  const std::string path = folder.path("new/folder/pipelines");
  EXPECT_EQ(run_with(path, {1, 2}), Saved{});
  EXPECT_EQ(run_with(path, {1, 2, 3}), (Saved{1, 2}));
  EXPECT_EQ(run_with(path, {1, 2, 3}), (Saved{1, 2, 3}));
}

TEST(PipelineFile, ADamagedOneNeverReachesTheDriverAndIsReplaced) {
  const test::TemporaryFolder folder;
  const std::string path = folder.path("pipelines");
  run_with(path, {1, 2, 3});
  const std::string whole = test::contents_of(path);
  for (std::size_t i = 0; i < whole.size(); ++i) {
    std::string flipped = whole;
    flipped[i] ^= 1;
    for (const std::string& damaged : {flipped, whole.substr(0, i)}) {
      folder.write("pipelines", damaged);
      EXPECT_EQ(run_with(path, {1, 2, 3}), Saved{});
      EXPECT_EQ(test::contents_of(path), whole);
    }
  }
}

TEST(PipelineFile, OneThatCannotBeWrittenIsNoError) {
  const test::TemporaryFolder folder;
  folder.write("file", "text");
  EXPECT_EQ(run_with(folder.path("file/pipelines"), {1}), Saved{});
  EXPECT_EQ(run_with(folder.path(), {1}), Saved{});
  EXPECT_EQ(test::contents_of(folder.path("file")), "text");
}

}  // namespace
}  // namespace llmcore::gpu
