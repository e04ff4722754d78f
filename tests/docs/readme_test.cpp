#include <gtest/gtest.h>

#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/gguf_builder.hpp"

// [example readme]
#include <llmcore/llmcore.hpp>

llmcore::Result<void> project(const std::string& path, std::span<const float> x, std::span<float> y) {
  auto file = llmcore::GgufFile::open(path);
  if (!file) return file.error();
  auto stored = file->matrix("output.weight");
  if (!stored) return stored.error();
  auto backend = llmcore::Backend::open("cpu");  // Or "vulkan", or "metal".
  if (!backend) return backend.error();
  auto weights = backend->prepare(*stored);  // Once: keep it for every token.
  if (!weights) return weights.error();
  return backend->matmul(*weights, x, y);
}
// [end]

namespace llmcore::test {
namespace {

TEST(Readme, TheExampleMultiplies) {
  const TemporaryFolder folder;
  const std::vector<float> weights{1, 2, 3, 4, 5, 6}, x{1, 0, -2};
  const auto model = GgufBuilder().tensor("output.weight", {3, 2}, 0, raw_bytes(weights)).bytes();
  std::vector<float> y(2);
  ASSERT_TRUE(succeeds(project(folder.write("model.gguf", model), x, y)));
  EXPECT_NEAR(y[0], -5, 1e-3);
  EXPECT_NEAR(y[1], -8, 1e-3);
}

}  // namespace
}  // namespace llmcore::test
