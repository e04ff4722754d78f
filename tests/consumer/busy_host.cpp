// A host with its own fmt and JSON library, built with -ffast-math -march=native. Usage: busy_host
// BLOCKS.gguf

#define FMT_HEADER_ONLY
#include <fmt/format.h>

#include <bit>
#include <cstring>
#include <llmcore/llmcore.hpp>
#include <nlohmann/json.hpp>
#include <vector>

#include "must.hpp"

int main(int argc, char** argv) {
  require(argc == 2, "usage: busy_host BLOCKS.gguf");
  const auto file = must(llmcore::GgufFile::open(argv[1]));
  const auto backend = must(llmcore::Backend::cpu());

  // This program flushes subnormals, so it leaves out the types whose values can be subnormal.
  for (const char* type : {"f16", "q4_0", "q5_1", "q3_K", "q4_K", "q6_K", "iq4_xs", "iq2_xxs"}) {
    const llmcore::MatrixView view = must(file.matrix(type));
    const auto expected = must(file.matrix(fmt::format("{}.expected", type))).bytes;
    std::vector<float> walked(view.rows * view.columns), decoded(walked.size());
    must(llmcore::decode(view, walked));
    must(backend.decode(view, decoded));
    require(std::memcmp(walked.data(), expected.data(), expected.size()) == 0, "the walker's bits changed");
    require(std::memcmp(decoded.data(), expected.data(), expected.size()) == 0, "the decoder's bits changed");
  }

  auto layout = nlohmann::json::parse(must(llmcore::layout_to_json(llmcore::layouts::q4_0)));
  require(must(llmcore::layout_from_json(layout.dump())) == llmcore::layouts::q4_0, "the layout changed");

  std::vector<float> weights(32);
  weights[3] = std::bit_cast<float>(0x7FC00000);
  std::vector<std::byte> block(18);
  require(!llmcore::encode(llmcore::layouts::q4_0, 1, 32, weights, block), "a NaN was encoded");
}
