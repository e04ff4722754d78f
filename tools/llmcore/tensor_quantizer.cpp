#include "tensor_quantizer.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "llmcore/quant/encode.hpp"
#include "support/options.hpp"

namespace llmcore::cli {
namespace {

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

TensorQuantizer::TensorQuantizer(const Arguments& arguments, const TensorFile& file,
                                 std::uint64_t total_values)
    : file_(file),
      backend_(open_backend(arguments)),
      executor_(make_executor(arguments)),
      total_(total_values) {}

void TensorQuantizer::read(const StoredTensor& tensor, Range rows, std::span<float> values) const {
  take(file_.for_each_piece(tensor.name, rows, [&](const MatrixView& piece) {
    take(backend_.decode(piece, values.first(piece.rows * piece.columns)));
    values = values.subspan(piece.rows * piece.columns);
  }));
}

std::vector<float> TensorQuantizer::factors_for(const StoredTensor& tensor, const Format& format,
                                                std::size_t count) const {
  if (count == 0) return {};
  // Values that the format holds already stay exact with their own factors.
  if (file_.gguf() && tensor.format == format) {
    const std::span<const float> own = take(file_.gguf()->factors(tensor.name));
    if (std::all_of(own.begin(), own.end(), [](float factor) { return std::isnormal(factor); }))
      return {own.begin(), own.end()};
  }
  const ScaleRange range = take(scale_range(format));
  if (!range.is_narrow) return {};
  std::vector<float> factors;
  std::vector<float> values;
  for (const std::size_t run = tensor.rows / count; factors.size() < count;) {
    float peak = 0;
    const std::size_t first = factors.size() * run;
    take(file_.for_each_piece(tensor.name, {first, first + run}, [&](const MatrixView& piece) {
      values.resize(piece.rows * piece.columns);
      take(backend_.decode(piece, values));
      for (const float value : values) peak = std::max(peak, std::abs(value));
    }));
    factors.push_back(range.factor_for(peak));
  }
  return factors;
}

void TensorQuantizer::quantize(Encoding& encoding, const Outputs& outputs) {
  const StoredTensor& tensor = *encoding.tensor;
  Loss& loss = encoding.loss;
  loss = {.bytes = encoding.format.matrix_bytes(tensor.rows, tensor.columns).value_or(0)};
  std::vector<float> decoded;
  double stored_squares = 0;
  const EncodeStream stream{
      .read = [&](Range rows, std::span<float> values) -> Result<void> {
        read(tensor, rows, values);
        return {};
      },
      .write = [&](std::span<const std::byte> bytes) -> Result<void> {
        if (outputs.encoded) outputs.encoded(bytes);
        return {};
      },
      .inspect = [&](std::span<const float> values, const MatrixView& encoded) -> Result<void> {
        decoded.resize(values.size());
        take(backend_.decode(encoded, decoded));
        const Loss piece = loss_of(values, decoded);
        loss += piece;
        stored_squares += piece.squared_values / std::pow(encoded.factor_of(0), 2);
        if (outputs.decoded) outputs.decoded(std::as_bytes(std::span(decoded)));
        progress_.update(done_ += values.size(), total_);
        return {};
      }};
  within(formatted("{}: tensor {}", printable(file_.name()), quoted(tensor.name)), [&] {
    take(encode_stream(encoding.format, tensor.rows, tensor.columns, stream,
                       {executor_.get(), encoding.importances, encoding.factors}));
  });
  const double stored_rms = std::sqrt(stored_squares / static_cast<double>(loss.values));
  encoding.scales_underflow =
      loss.squared_error > 0 && stored_rms < take(scale_range(encoding.format)).least_rms;
}

}  // namespace llmcore::cli
