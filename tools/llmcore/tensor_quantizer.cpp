#include "tensor_quantizer.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "quant/encoder.hpp"
#include "support/options.hpp"

namespace llmcore::cli {
namespace {

/// A layout may be mostly padding, so a band is encoded in slices of at most this many bytes.
constexpr std::size_t slice_bytes = std::size_t{8} << 20;
static_assert(slice_bytes >= BlockLayout::max_block_bytes);

Loss loss_of(std::span<const float> values, std::span<const float> decoded) {
  Loss loss{.values = values.size()};
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double difference = double{values[i]} - decoded[i];
    loss.squared_error += difference * difference;
    loss.squared_values += double{values[i]} * values[i];
  }
  return loss;
}

}  // namespace

double Loss::bits_per_weight() const {
  return values == 0 ? 0 : 8 * static_cast<double>(bytes) / static_cast<double>(values);
}

double Loss::relative_error() const {
  return squared_error == 0 ? 0 : std::sqrt(squared_error / squared_values);
}

Loss& Loss::operator+=(const Loss& other) {
  values += other.values;
  bytes += other.bytes;
  squared_error += other.squared_error;
  squared_values += other.squared_values;
  return *this;
}

TensorQuantizer::TensorQuantizer(const Arguments& arguments, const TensorFile& file, const Format& format,
                                 std::uint64_t total_values)
    : file_(file),
      format_(format),
      backend_(open_backend(arguments)),
      executor_(make_executor(arguments)),
      total_(total_values) {}

/// Passes on the tensor's values as whole rows, which the file's pieces need not be.
void TensorQuantizer::for_each_band(const StoredTensor& tensor,
                                    const std::function<void(std::span<const float>)>& use) {
  std::vector<float> band;
  take(file_.for_each_piece(tensor.name, {}, [&](const MatrixView& piece) {
    const std::size_t count = piece.rows * piece.columns;
    band.resize(band.size() + count);
    take(backend_.decode(piece, std::span(band).last(count)));
    if (band.size() % tensor.columns != 0) return;
    use(band);
    band.clear();
  }));
}

/// Passes on whole rows, or parts of one if its blocks are too large for that.
void TensorQuantizer::for_each_slice(const StoredTensor& tensor,
                                     const std::function<void(std::span<const float>)>& use) {
  const std::size_t most =
      format_.layout() ? slice_bytes / format_.block_bytes() * format_.block_elements() : SIZE_MAX;
  const std::size_t columns = tensor.columns;
  for_each_band(tensor, [&](std::span<const float> band) {
    for (std::size_t done = 0; done < band.size();) {
      const std::size_t column = done % columns;
      const std::size_t count = most >= columns ? std::min(most / columns * columns, band.size() - done)
                                                : std::min(most, columns - column);
      within(column == 0 ? "" : formatted("counting from column {}", column),
             [&] { use(band.subspan(done, count)); });
      done += count;
    }
  });
}

Loss TensorQuantizer::quantize(const StoredTensor& tensor, const Outputs& outputs) {
  if (tensor.rows == 0 || tensor.columns == 0) fail(ErrorCode::invalid_data, "it has no values to encode");
  Encoder encoder(format_, tensor.columns);
  if (encoder.needs_survey())
    for_each_band(tensor, [&](std::span<const float> values) { encoder.survey(values); });

  Loss loss{.bytes = format_.matrix_bytes(tensor.rows, tensor.columns).value_or(0)};
  std::vector<std::byte> bytes;
  std::vector<float> decoded;
  // What a row-scaled matrix keeps after all of its codes: every band's row scales, and once the column
  // field.
  std::vector<std::byte> tail;
  for_each_slice(tensor, [&](std::span<const float> values) {
    const std::size_t first_row = loss.values / tensor.columns;
    const std::size_t columns = std::min<std::uint64_t>(values.size(), tensor.columns);
    const std::size_t rows = values.size() / columns;
    bytes.resize(format_.matrix_bytes(rows, columns).value());
    decoded.resize(values.size());
    encoder.encode(values, first_row, bytes, executor_.get());
    take(backend_.decode({format_, rows, columns, bytes}, decoded));
    loss += loss_of(values, decoded);

    const std::span<const std::byte> codes = std::span(bytes).first(rows * format_.row_bytes(columns));
    if (const RowScaledLayout* layout = format_.row_scaled()) {
      tail.resize(first_row * layout->scale.bytes());
      tail.insert(tail.end(), bytes.data() + codes.size(), bytes.data() + bytes.size());
    }
    if (outputs.encoded) outputs.encoded(codes);
    if (outputs.decoded) outputs.decoded(std::as_bytes(std::span(decoded)));
    progress_.update(done_ += values.size(), total_);
  });
  if (outputs.encoded) outputs.encoded(tail);
  return loss;
}

}  // namespace llmcore::cli
