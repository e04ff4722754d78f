#include "format_timing.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>
#include <random>

#include "base/error.hpp"
#include "llmcore/quant/encode.hpp"
#include "support/console.hpp"
#include "support/options.hpp"
#include "support/table.hpp"

namespace llmcore::cli {
namespace {

constexpr std::size_t side = 4096;
/// Only a layout with far more padding than codes is cut down by this.
constexpr std::size_t most_bytes = std::size_t{128} << 20;
constexpr std::size_t batches[] = {1, 8, 32};

using Random = std::minstd_rand;

std::vector<float> random_values(std::size_t count, Random& random) {
  std::vector<float> values(count);
  std::generate(values.begin(), values.end(),
                [&] { return std::uniform_real_distribution<float>(-1, 1)(random); });
  return values;
}

/// Draws random bytes until they decode to ordinary numbers, since subnormal ones slow some processors.
void draw_block(const Format& format, std::span<std::byte> block, Random& random) {
  std::vector<float> values(format.block_elements());
  const auto is_ordinary = [](float value) {
    return value == 0 || (std::abs(value) > 1e-12F && std::abs(value) < 1e12F);
  };
  for (int attempt = 0; attempt < 32; ++attempt) {
    std::generate(block.begin(), block.end(), [&] { return static_cast<std::byte>(random() >> 8); });
    take(decode({format, 1, values.size(), block}, values));
    if (std::all_of(values.begin(), values.end(), is_ordinary)) return;
  }
}

/// A matrix as near to 4096 x 4096 as the format allows.
class Sample {
 public:
  Sample(const Format& format, Random& random) : view_{.format = format} {
    const std::size_t blocks =
        std::clamp<std::size_t>(side / format.block_elements(), 1, most_bytes / format.block_bytes());
    view_.columns = blocks * format.block_elements();
    view_.rows = std::clamp<std::size_t>(
        std::min(side * side / view_.columns, most_bytes / format.row_bytes(view_.columns)), 1, side);
    bytes_.resize(format.matrix_bytes(view_.rows, view_.columns).value_or(0));
    view_.bytes = bytes_;
    if (format.row_scaled()) {
      take(encode(format, view_.rows, view_.columns, random_values(view_.rows * view_.columns, random),
                  bytes_));
      return;
    }
    const std::size_t drawn =
        std::min(bytes_.size(), (1 + (64 << 10) / format.block_bytes()) * format.block_bytes());
    for (std::size_t i = 0; i < drawn; i += format.block_bytes()) {
      draw_block(format, std::span(bytes_).subspan(i, format.block_bytes()), random);
    }
    for (std::size_t i = drawn; i < bytes_.size(); i += drawn) {
      std::copy_n(bytes_.data(), std::min(drawn, bytes_.size() - i), bytes_.data() + i);
    }
  }

  const MatrixView& view() const { return view_; }

 private:
  MatrixView view_;
  std::vector<std::byte> bytes_;
};

/// The median of the runs that fit in a few hundredths of a second. The first only counts if it is slow.
double seconds_of(const std::function<void()>& work) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point end = Clock::now() + std::chrono::milliseconds(30);
  std::vector<double> times;
  while (times.empty() || (times.back() < 1 && (times.size() < 2 || Clock::now() < end))) {
    const Clock::time_point start = Clock::now();
    work();
    times.push_back(std::chrono::duration<double>(Clock::now() - start).count());
  }
  std::sort(times.begin(), times.end());
  return times[(times.size() - 1) / 2];
}

double product_seconds(const Backend& backend, const Matrix& matrix, std::size_t batch, Precision precision,
                       Random& random) {
  const std::vector<float> input = random_values(batch * matrix.columns(), random);
  std::vector<float> output(batch * matrix.rows());
  return seconds_of([&] { take(backend.matmul(matrix, input, output, precision)); });
}

std::vector<std::string> time_format(const Backend& backend, const Format& format, Precision precision) {
  Random random(1);
  const Sample sample(format, random);
  const MatrixView& view = sample.view();
  std::vector<float> values(view.rows * view.columns);
  Matrix prepared;
  const double decoding = seconds_of([&] { take(backend.decode(view, values)); });
  const double preparing = seconds_of([&] { prepared = take(backend.prepare(view)); });
  std::vector<std::string> cells{
      std::string(format.name()), formatted("{}x{}", view.rows, view.columns),
      formatted("{:.2f}", static_cast<double>(values.size()) / decoding / 1e9),
      formatted("{:.2f}", static_cast<double>(view.bytes.size()) / preparing / 1e9),
      formatted("{:.3f}",
                1e3 * product_seconds(backend, take(backend.in_place(view)), 1, precision, random))};
  for (const std::size_t batch : batches)
    cells.push_back(formatted("{:.3f}", 1e3 * product_seconds(backend, prepared, batch, precision, random)));
  return cells;
}

}  // namespace

double time_one_product(const Backend& backend, const Format& format, Precision precision) {
  Random random(1);
  const Sample sample(format, random);
  const Matrix matrix = take(backend.prepare(sample.view()));
  double best = INFINITY;
  for (int round = 0; round < 5; ++round)
    best = std::min(best, product_seconds(backend, matrix, 1, precision, random));
  return best;
}

void print_timings(std::span<const Format> formats, const Arguments& arguments) {
  const Precision precision = precision_of(arguments);
  const Backend backend = open_backend(arguments);
  std::vector<Column> columns{{"format"},
                              {"shape"},
                              {"decode G values/s", Align::right},
                              {"prepare GB/s", Align::right},
                              {"in place ms", Align::right}};
  for (const std::size_t batch : batches) columns.push_back({formatted("batch {} ms", batch), Align::right});
  Table table(std::move(columns));
  {
    Progress progress("Timing");
    for (std::size_t i = 0; i < formats.size(); ++i) {
      progress.update(i, formats.size());
      table.add(time_format(backend, formats[i], precision));
    }
  }
  note(formatted("Decoding and products on {}. One matrix is used again and again, so a cache may hold it.",
                 backend.info().name));
  table.print();
}

}  // namespace llmcore::cli
