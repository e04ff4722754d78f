#include "matmul/workload.hpp"

#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/error.hpp"
#include "io/system/aligned_bytes.hpp"
#include "support/ggml_peer.hpp"

namespace llmcore::bench {
namespace {

/// 256 MiB, or twice the last cache where that is more.
std::size_t rotation_bytes() {
  std::size_t bytes = std::size_t{256} << 20;
  for (const auto& cache : benchmark::CPUInfo::Get().caches)
    bytes = std::max(bytes, 2 * static_cast<std::size_t>(cache.size));
  return bytes;
}

std::size_t copies_of(std::size_t bytes) { return rotation_bytes() / bytes + 1; }

}  // namespace

Workload::Workload(std::shared_ptr<const test::StoredMatrix> matrix, std::size_t batch)
    : stored(std::move(matrix)), input(test::gaussian_values(batch * stored->columns, 2)) {}

double Workload::error_of(const std::vector<float>& output) const {
  const std::size_t columns = stored->columns;
  const std::size_t batch = input.size() / columns;
  std::vector<float> weights(columns);
  std::vector<float> actual;
  std::vector<double> expected;
  for (std::size_t row = 0; row < stored->rows; row += stored->rows / 128 + 1) {
    take(decode(stored->view(), weights, {row, row + 1}));
    for (std::size_t v = row % std::min<std::size_t>(batch, 64); v < batch; v += 64) {
      const auto times = [](double a, double b) { return a * b; };
      expected.push_back(
          std::inner_product(weights.begin(), weights.end(), &input[v * columns], 0.0, std::plus{}, times));
      actual.push_back(output[v * stored->rows + row]);
    }
  }
  return relative_error(actual, expected);
}

std::shared_ptr<Rotation> prepare_copies(const Backend& backend, const test::StoredMatrix& stored) {
  auto rotation = std::make_shared<Rotation>();
  rotation->matrices.resize(copies_of(stored.bytes.size()));
  for (Matrix& matrix : rotation->matrices) matrix = take(backend.prepare(stored.view()));
  return rotation;
}

double seconds_to_prepare(const Backend& backend, const test::StoredMatrix& stored) {
  // Each copy is freed before the next. A virtual machine's first use of a page times its host instead.
  std::vector<double> times(7);
  for (double& time : times) time = seconds_of([&] { take(backend.prepare(stored.view())); });
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

std::shared_ptr<Rotation> copies_in_place(const Backend& backend, const test::StoredMatrix& stored) {
  auto rotation = std::make_shared<Rotation>();
  rotation->borrowed.assign(copies_of(stored.bytes.size()), stored);
  for (const test::StoredMatrix& copy : rotation->borrowed) {
    rotation->matrices.push_back(take(backend.in_place(copy.view())));
  }
  return rotation;
}

Contender llmcore_product(const Backend& backend, std::shared_ptr<const Rotation> rotation,
                          const Workload& work, Precision precision) {
  const auto output =
      std::make_shared<std::vector<float>>(work.input.size() / work.stored->columns * work.stored->rows);
  return {.run =
              [=, rotation = std::move(rotation), runs = std::size_t{0}]() mutable {
                const Matrix& matrix = rotation->matrices[runs++ % rotation->matrices.size()];
                take(backend.matmul(matrix, work.input, *output, precision));
              },
          .error = [=] { return work.error_of(*output); }};
}

Contender PeerRotation::contender(const Workload& work) const {
  product->set_input(work.input);
  return {.name = peer,
          .run = [product = product] { product->run(); },
          .error = [work, product = product] { return work.error_of(product->output()); },
          .form = form};
}

std::vector<PeerRotation> peer_copies(const test::StoredMatrix& stored, int threads, bool repack) {
  const auto named = std::find_if(named_formats().begin(), named_formats().end(),
                                  [&](const NamedFormat& each) { return each.format == stored.format; });
  if (named == named_formats().end() || !named->ggml_id) return {};
  const std::vector<float> input(stored.columns);
  const GgmlProductSetup setup{.type = *named->ggml_id,
                               .rows = stored.rows,
                               .columns = stored.columns,
                               .weights = stored.bytes,
                               .input = input,
                               .copies = copies_of(stored.bytes.size()),
                               .threads = threads,
                               .repack = repack};
  const std::pair<const char*, const GgmlMultiplier*> peers[] = {{"ggml", find_ggml("ggml")},
                                                                 {"ik", find_ik()}};
  std::vector<PeerRotation> rotations;
  for (const auto& [name, peer] : peers) {
    if (auto product = peer ? peer->make_product(setup) : nullptr)
      rotations.push_back({name, repack ? "repacked" : "plain", std::move(product)});
  }
  return rotations;
}

Contender read_peer(std::size_t bytes) {
  const auto memory = std::make_shared<AlignedBytes>(copies_of(bytes) * bytes);
  std::memset(memory->data(), 1, memory->size());
  return {.name = "read", .run = [=, runs = std::size_t{0}]() mutable {
            // The C library's search is tuned for this processor, and has to read everything.
            if (std::memchr(memory->data() + runs++ % copies_of(bytes) * bytes, 0, bytes) != nullptr) {
              fail(ErrorCode::invalid_data, "the memory of the read peer changed");
            }
          }};
}

}  // namespace llmcore::bench
