#include "encode/matrix_encoder.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "base/parallel.hpp"
#include "llmcore/quant/block_parts.hpp"

namespace llmcore::encoding {
namespace {

constexpr std::size_t values_per_task = 32768;
/// A task has a multiple of this many blocks, which fills the lanes of any vector.
constexpr std::size_t blocks_per_tile = 16;

void check_factors(std::span<const float> factors, std::size_t rows) {
  if (!factors.empty() && rows % factors.size() != 0)
    fail(ErrorCode::invalid_argument, "{} rows cannot be shared equally among {} factors", rows,
         factors.size());
  for (const float factor : factors) {
    if (!std::isnormal(factor))
      fail(ErrorCode::invalid_argument, "expected a factor that is a normal number, found {}", factor);
  }
}

std::vector<float> relative_importances(std::span<const float> given, std::size_t rows, std::size_t columns) {
  if (given.empty() || columns == 0) return {};
  if (given.size() % columns != 0 || rows % (given.size() / columns) != 0) {
    fail(ErrorCode::invalid_argument,
         "expected {} importances, or as many for each of equal runs of the {} rows, found {}", columns, rows,
         given.size());
  }
  std::vector<float> relative(given.size());
  for (std::size_t first = 0; first < given.size(); first += columns) {
    float most = 0;
    for (std::size_t i = first; i < first + columns; ++i) {
      if (!detail::is_finite(given[i]) || given[i] < 0) {
        fail(ErrorCode::invalid_argument, "importance {}: expected a finite value of at least 0, found {}", i,
             given[i]);
      }
      most = std::max(most, given[i]);
    }
    // The floor keeps a group of unused columns from being encoded at random.
    for (std::size_t i = first; i < first + columns; ++i)
      relative[i] = most == 0 ? 1 : std::max(given[i] / most, 0x1p-40F);
  }
  return relative;
}

}  // namespace

void require_encodable(const Format& format) {
  take(detail::validate_format(format));
  const NumberLayout* number = format.number();
  if (format.decoder() || (number && (number->is_integer() || *number == numbers::f64))) {
    fail(ErrorCode::unsupported, "format {} can be decoded but not encoded: {}", quoted(format.name()),
         number ? "of plain numbers, only floats of up to 32 bits are" : "no layout describes it");
  }
}

MatrixEncoder::MatrixEncoder(const Format& format, std::size_t rows, std::size_t columns,
                             const EncodeOptions& options)
    : format_(format),
      rows_(rows),
      columns_(columns),
      executor_(options.executor),
      factors_(options.factors),
      importances_(relative_importances(options.importances, rows, columns)) {
  require_encodable(format);
  if (columns % format.block_elements() != 0) {
    fail(ErrorCode::invalid_argument,
         "the row length {} is not a multiple of the {} elements in a block of {}", columns,
         format.block_elements(), printable(format.name()));
  }
  check_factors(factors_, rows);
  if (format.layout()) block_encoder_.emplace(*format.layout());
  if (format.row_scaled()) row_encoder_.emplace(*format.row_scaled(), columns);
  if (row_encoder_ && rows == 0) row_encoder_->end_survey();
}

/// The values as they are to be stored, in `buffer` if they differ.
std::span<const float> MatrixEncoder::without_factors(std::span<const float> values, std::size_t first,
                                                      std::vector<float>& buffer) const {
  if (factors_.empty()) return values;
  buffer.resize(values.size());
  const std::size_t run = rows_ / factors_.size() * columns_;
  for (std::size_t i = 0; i < values.size();) {
    const std::size_t index = (first + i) / run;
    const std::size_t end = std::min(values.size(), (index + 1) * run - first);
    for (const float factor = factors_[index]; i < end; ++i) buffer[i] = values[i] / factor;
  }
  return buffer;
}

void MatrixEncoder::require_finite(std::span<const float> values, std::size_t first) const {
  const auto bad =
      std::find_if_not(values.begin(), values.end(), [](float value) { return detail::is_finite(value); });
  if (bad == values.end()) return;
  const std::size_t index = first + (bad - values.begin());
  fail(ErrorCode::invalid_argument, "row {}, column {}: expected a finite value, found {}", index / columns_,
       index % columns_, *bad);
}

void MatrixEncoder::survey(std::span<const float> values, std::size_t first) {
  std::vector<float> buffer;
  for (std::size_t start = 0; start < values.size(); start += columns_) {
    const auto row = without_factors(values.subspan(start, columns_), first + start, buffer);
    require_finite(row, first + start);
    row_encoder_->survey(row);
  }
  if (first + values.size() == rows_ * columns_) row_encoder_->end_survey();
}

void MatrixEncoder::encode_numbers(std::span<const float> values, std::size_t first, std::byte* out) const {
  require_finite(values, first);
  const NumberLayout& number = *format_.number();
  const FieldValues rounding(number);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::optional<Stored> stored = rounding.fitting(values[i]);
    if (!stored) {
      fail(ErrorCode::invalid_argument, "row {}, column {}: {:g} does not fit {}", (first + i) / columns_,
           (first + i) % columns_, values[i], number_name(number));
    }
    std::memcpy(out + i * number.bytes(), &stored->bits, number.bytes());
  }
}

void MatrixEncoder::encode_blocks(std::span<const float> values, std::size_t first, std::byte* out) const {
  const std::size_t elements = format_.block_elements();
  const std::size_t block_bytes = format_.block_bytes();
  std::vector<BlockJob> jobs(values.size() / elements);
  std::fill_n(out, jobs.size() * block_bytes, std::byte{0});
  const std::size_t run = importances_.empty() ? 0 : rows_ / (importances_.size() / columns_) * columns_;
  for (std::size_t i = 0, index = first; i < jobs.size(); ++i, index += elements) {
    const float* importances = run == 0 ? nullptr : &importances_[index / run * columns_ + index % columns_];
    jobs[i] = {&values[i * elements], importances, out + i * block_bytes};
  }
  block_encoder_->search(jobs);
  for (std::size_t i = 0, index = first; i < jobs.size(); ++i, index += elements) {
    if (jobs[i].fault == BlockJob::Fault::not_finite) require_finite({jobs[i].values, elements}, index);
    try {
      block_encoder_->finish(jobs[i]);
    } catch (const Failure&) {
      fail(current_error(formatted("row {}, column {}", index / columns_, index % columns_)));
    }
  }
}

void MatrixEncoder::encode_rows(std::span<const float> values, std::size_t first, std::byte* codes,
                                std::byte* scales) const {
  require_finite(values, first);
  for (std::size_t start = 0; start < values.size(); start += columns_) {
    try {
      row_encoder_->encode(values.subspan(start, columns_), codes + start,
                           scales + start / columns_ * format_.row_scaled()->scale.bytes());
    } catch (const Failure&) {
      fail(current_error(formatted("row {}", (first + start) / columns_)));
    }
  }
}

void MatrixEncoder::encode(std::span<const float> values, std::size_t first, std::span<std::byte> out) const {
  if (columns_ == 0) return std::fill(out.begin(), out.end(), std::byte{0});
  const std::size_t unit = row_encoder_ ? columns_ : blocks_per_tile * format_.block_elements();
  const std::size_t step = round_up(values_per_task, unit);
  parallel_for(executor_, divide_up(values.size(), step), [&](std::size_t task) {
    const std::size_t start = task * step;
    std::vector<float> buffer;
    const auto part =
        without_factors(values.subspan(start, std::min(step, values.size() - start)), first + start, buffer);
    std::byte* const to = out.data() + format_.row_bytes(start);
    if (block_encoder_) return encode_blocks(part, first + start, to);
    if (!row_encoder_) return encode_numbers(part, first + start, to);
    encode_rows(part, first + start, to,
                out.data() + values.size() + start / columns_ * format_.row_scaled()->scale.bytes());
  });
  if (row_encoder_)
    std::copy(row_encoder_->column_field().begin(), row_encoder_->column_field().end(),
              out.last(row_encoder_->column_field().size()).begin());
}

}  // namespace llmcore::encoding
