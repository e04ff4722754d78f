#include "matmul/workload.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/error.hpp"
#include "io/system/aligned_bytes.hpp"
#include "support/ggml_peer.hpp"

namespace llmcore::bench {
namespace {

constexpr std::size_t rotation_bytes = std::size_t{256} << 20;

std::size_t copies_of(std::size_t bytes) { return rotation_bytes / bytes + 1; }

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
                          const Workload& work) {
  const auto output =
      std::make_shared<std::vector<float>>(work.input.size() / work.stored->columns * work.stored->rows);
  return {.run =
              [=, rotation = std::move(rotation), runs = std::size_t{0}]() mutable {
                const Matrix& matrix = rotation->matrices[runs++ % rotation->matrices.size()];
                take(backend.matmul(matrix, work.input, *output, Precision::fast));
              },
          .error = [=] { return work.error_of(*output); }};
}

std::optional<Contender> ggml_product(const Workload& work, int threads, bool repack) {
  const Ggml* ggml = find_ggml("ggml");
  const auto named =
      std::find_if(named_formats().begin(), named_formats().end(),
                   [&](const NamedFormat& each) { return each.format == work.stored->format; });
  if (ggml == nullptr || named == named_formats().end() || !named->ggml_id) return std::nullopt;
  const std::shared_ptr<GgmlProduct> product =
      ggml->make_product({.type = *named->ggml_id,
                          .rows = work.stored->rows,
                          .columns = work.stored->columns,
                          .weights = work.stored->bytes,
                          .input = work.input,
                          .copies = copies_of(work.stored->bytes.size()),
                          .threads = threads,
                          .repack = repack});
  if (!product) return std::nullopt;
  return Contender{.name = "ggml",
                   .run = [=] { product->run(); },
                   .error = [=] { return work.error_of(product->output()); }};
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
