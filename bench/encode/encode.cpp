// `encode` against ggml's quantizers, on one thread. What matters most is the figure `error_ratio`: llmcore's
// relative RMS error over ggml's. Both results are decoded by the reference walker. With importances,
// both errors are weighted by them.

#include "llmcore/quant/encode.hpp"

#include <cmath>
#include <memory>
#include <string>
#include <vector>

#include "support/contest.hpp"
#include "support/ggml_peer.hpp"
#include "support/random_matrix.hpp"

namespace llmcore::bench {
namespace {

constexpr std::size_t rows = 32;
constexpr std::size_t columns = 4096;

struct Work {
  Format format{};
  std::vector<float> values{};
  std::vector<float> importances{};
  std::vector<std::byte> ours{};
  std::vector<std::byte> theirs{};

  double error_of(std::span<const std::byte> bytes) const {
    std::vector<double> expected(values.begin(), values.end());
    std::vector<float> decoded = test::reference_values({format, rows, columns, bytes});
    for (std::size_t i = 0; i < values.size() && !importances.empty(); ++i) {
      const float weight = std::sqrt(importances[i % columns]);
      expected[i] *= weight;
      decoded[i] *= weight;
    }
    return relative_error(decoded, expected);
  }
};

Contest set_up(const NamedFormat& named, float deviation, bool weighted = false) {
  const auto work =
      std::make_shared<Work>(Work{named.format, test::gaussian_values(rows * columns, 1, deviation)});
  if (weighted) work->importances = test::gaussian_values(columns, 2);
  for (float& importance : work->importances) importance = std::exp(importance);
  work->ours.resize(*named.format.matrix_bytes(rows, columns));
  Contest contest{.items = rows * columns};
  contest.llmcore.run = [work] {
    take(encode(work->format, rows, columns, work->values, work->ours, {.importances = work->importances}));
  };
  contest.llmcore.error = [work] { return work->error_of(work->ours); };

  const Ggml* ggml = find_ggml("ggml-stock");
  if (!ggml || !named.ggml_id) return contest;
  const Contender peer{.name = "ggml-stock",
                       .run =
                           [work, ggml, type = *named.ggml_id] {
                             work->theirs = ggml->quantize(type, work->values, columns, work->importances);
                           },
                       .error = [work] { return work->error_of(work->theirs); }};
  contest.peers.push_back(peer);
  contest.llmcore.run();
  peer.run();
  contest.figures["error_ratio"] = contest.llmcore.error() / peer.error();
  return contest;
}

}  // namespace

void add_cases() {
  for (const NamedFormat& named : named_formats()) {
    if (!named.format.layout() && !named.format.row_scaled()) continue;
    // Trained weights are small enough for some formats' scales to be subnormal.
    add_case(std::string(named.name) + "/unit", [&named] { return set_up(named, 1); });
    add_case(std::string(named.name) + "/small", [&named] { return set_up(named, 0.02F); });
    if (named.format.layout())
      add_case(std::string(named.name) + "/importances", [&named] { return set_up(named, 0.02F, true); });
  }
}

}  // namespace llmcore::bench
