#include "model_encoder.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "llmcore/quant/encode.hpp"
#include "matrix_choice.hpp"
#include "support/console.hpp"

namespace llmcore::cli {

ModelEncoder::ModelEncoder(const TensorFile& file, std::span<const Format> formats,
                           const ImportanceFile* importances, std::shared_ptr<Executor> executor)
    : file_(file),
      formats_(formats),
      importances_(importances),
      executor_(std::move(executor)),
      decoder_(take(Backend::cpu({executor_}))) {}

/// As `quantize` does: one for each expert, in a format whose own scales have too short a range.
void ModelEncoder::choose_factors(const MatrixView& stored, std::size_t experts, const Format& format) {
  factors_.clear();
  if (stored.format == format &&
      std::all_of(stored.factors.begin(), stored.factors.end(), [](float f) { return std::isnormal(f); }))
    return factors_.assign(stored.factors.begin(), stored.factors.end());
  const ScaleRange range = take(scale_range(format));
  if (!range.is_narrow) return;
  const std::size_t run = stored.rows / experts;
  const std::size_t band = std::max<std::size_t>(TensorFile::piece_values / stored.columns, 1);
  std::vector<float> values;
  for (std::size_t end = run; end <= stored.rows; end += run) {
    float peak = 0;
    for (std::size_t row = end - run; row < end; row += band) {
      const Range rows{row, std::min(row + band, end)};
      values.resize(rows.size() * stored.columns);
      take(decoder_.decode(stored, values, rows));
      for (const float value : values) peak = std::max(peak, std::abs(value));
    }
    factors_.push_back(range.factor_for(peak));
  }
}

MatrixView ModelEncoder::encode_matrix(const StoredTensor& tensor, const MatrixView& stored,
                                       const Format& format) {
  const std::span<const float> importances =
      importances_ ? importances_->of(tensor) : std::span<const float>();
  if (importances.empty()) unweighted_.push_back(&tensor);
  choose_factors(stored, experts_of(tensor) * (stored.rows / tensor.rows), format);
  bytes_.clear();
  bytes_.reserve(format.matrix_bytes(stored.rows, stored.columns).value_or(0));
  const EncodeStream stream{
      .read = [&](Range rows, std::span<float> values) { return decoder_.decode(stored, values, rows); },
      .write = [&](std::span<const std::byte> bytes) -> Result<void> {
        bytes_.insert(bytes_.end(), bytes.begin(), bytes.end());
        return {};
      }};
  take(encode_stream(format, stored.rows, stored.columns, stream, {executor_.get(), importances, factors_}));
  return {format, stored.rows, stored.columns, bytes_, factors_};
}

ModelEncoder::Encoded ModelEncoder::load(const Format& format, SentenceModelOptions options) {
  misfits_.clear();
  unweighted_.clear();
  std::uint64_t in_file = 0, all_values = 0, values = 0, bytes = 0, matrices = 0;
  for (const StoredTensor& tensor : file_.tensors()) in_file += tensor.rows * tensor.columns;
  Progress progress(formatted("Encoding {}", format.name()));
  options.replace_matrix = [&](std::string_view name, const MatrixView& stored) {
    return guarded(formatted("tensor {}", quoted(name)), [&] {
      progress.update(std::exchange(all_values, all_values + stored.rows * stored.columns), in_file);
      const StoredTensor& tensor = *take(file_.tensor(name));
      if (!std::all_of(formats_.begin(), formats_.end(),
                       [&](const Format& other) { return fits(tensor, other); })) {
        misfits_.push_back(&tensor);
        return stored;
      }
      const MatrixView encoded = encode_matrix(tensor, stored, format);
      ++matrices;
      values += encoded.rows * encoded.columns;
      bytes += encoded.bytes.size();
      return encoded;
    });
  };
  const SentenceModel model = take(SentenceModel::load(file_, options));
  bytes_ = std::vector<std::byte>();
  if (matrices == 0) {
    fail(ErrorCode::invalid_argument, "no matrix has rows that fit the blocks of {}: there are {}",
         formats_.size() == 1 ? format.name() : "every format", count_with_example(misfits_));
  }
  if (importances_ && unweighted_.size() == matrices) {
    fail(ErrorCode::invalid_data,
         "{} has no entry for {} or any other matrix: was it made for another model?",
         printable(importances_->path()), quoted(unweighted_.back()->name));
  }
  const auto encoded_values = static_cast<double>(values);
  return {model, 8 * static_cast<double>(bytes) / encoded_values,
          encoded_values / static_cast<double>(all_values)};
}

std::vector<std::string> ModelEncoder::remarks() const {
  std::vector<std::string> lines;
  if (!misfits_.empty()) {
    lines.push_back(formatted("matrices left as they are, because their rows are not whole blocks of {}: {}",
                              formats_.size() == 1 ? formats_[0].name() : "every format",
                              count_with_example(misfits_)));
  }
  if (importances_ && !unweighted_.empty())
    lines.push_back(
        formatted("matrices that --imatrix has no entry for: {}", count_with_example(unweighted_)));
  return lines;
}

}  // namespace llmcore::cli
