// The example of docs/checkpoints.md, and a host's own description of the same weight.

#include <gtest/gtest.h>

#include "llmcore/backend/backend.hpp"
#include "llmcore/io/tensor_file.hpp"
#include "support/locations.hpp"
#include "support/random_matrix.hpp"

namespace {

// [example checkpoint-load]
llmcore::Result<llmcore::Matrix> load(const llmcore::Backend& backend, const llmcore::TensorFile& folder,
                                      const std::string& name) {
  auto view = folder.composite(name);  // If `folder.find(name)->is_composite`.
  return view ? backend.prepare_composite(*view) : view.error();
}
// [end]

llmcore::CompositeView describe(std::size_t rows, std::size_t columns, std::span<const std::byte> codes,
                                std::span<const float> scales) {
  return {.rows = rows,
          .columns = columns,
          .codes = {.bytes = codes, .number = llmcore::numbers::e4m3, .stream_stride = columns},
          .scales = {.bytes = std::as_bytes(scales),
                     .number = llmcore::numbers::f32,
                     .tile_rows = 128,
                     .tile_columns = 128,
                     .stream_stride = (columns + 127) / 128 * sizeof(float)}};
}

}  // namespace

namespace llmcore::test {
namespace {

TEST(CheckpointsPage, BothWaysGiveTheGoldenValues) {
  const std::string name = "model.layers.3.mlp.down_proj.weight";
  const std::string folder = fixture_path("checkpoints/fp8-block-ragged");
  const TensorFile golden = take(TensorFile::open(folder + "/expected.safetensors"));
  const std::vector<float> expected = reference_values(take(golden.matrix(name)));
  const Backend backend = take(Backend::cpu());
  std::vector<float> values(expected.size());
  take(backend.decode(take(load(backend, take(TensorFile::open(folder)), name)), values));
  EXPECT_EQ(values, expected);

  const TensorFile raw = take(TensorFile::open(folder + "/model.safetensors"));
  const std::vector<float> scales = reference_values(take(raw.matrix(name + "_scale_inv")));
  values.assign(values.size(), 0);
  take(decode_composite(describe(136, 144, take(raw.matrix(name)).bytes, scales), values));
  EXPECT_EQ(values, expected);
}

}  // namespace
}  // namespace llmcore::test
