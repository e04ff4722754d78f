#include "llmcore/quant/encode.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "encode/matrix_encoder.hpp"

namespace llmcore {
namespace {

constexpr std::size_t band_values = std::size_t{1} << 20;
/// A layout may be mostly padding, so a band is encoded in pieces of at most this many bytes.
constexpr std::size_t piece_bytes = std::size_t{8} << 20;
static_assert(piece_bytes >= BlockLayout::max_block_bytes);

class StreamEncoder {
 public:
  StreamEncoder(const Format& format, std::size_t rows, std::size_t columns, const EncodeStream& stream,
                const EncodeOptions& options)
      : whole_{format, rows, columns, {}, options.factors},
        stream_(stream),
        encoder_(format, rows, columns, options) {}

  void run() {
    if (encoder_.needs_survey())
      for_each_band([&](std::span<const float> band, std::size_t first) { encoder_.survey(band, first); });
    const Format& format = whole_.format;
    const std::size_t columns = whole_.columns;
    const std::size_t most =
        format.layout() ? piece_bytes / format.block_bytes() * format.block_elements() : SIZE_MAX;
    for_each_band([&](std::span<const float> band, std::size_t first) {
      for (std::size_t done = 0; done < band.size();) {
        const std::size_t count = most >= columns ? std::min(most / columns * columns, band.size() - done)
                                                  : std::min(most, columns - done % columns);
        encode_piece(band.subspan(done, count), first + done);
        done += count;
      }
    });
    if (stream_.write && !tail_.empty()) take(stream_.write(tail_));
  }

 private:
  /// The rows of a band share a factor.
  template <class Use>
  void for_each_band(const Use& use) {
    const std::size_t run = whole_.rows / std::max<std::size_t>(whole_.factors.size(), 1);
    const std::size_t step = std::max<std::size_t>(band_values / whole_.columns, 1);
    std::vector<float> band;
    for (std::size_t row = 0; row < whole_.rows;) {
      const std::size_t end = row + std::min(step, run - row % run);
      band.resize((end - row) * whole_.columns);
      take(stream_.read({row, end}, band));
      use(band, row * whole_.columns);
      row = end;
    }
  }

  void encode_piece(std::span<const float> values, std::size_t first) {
    const Format& format = whole_.format;
    const std::size_t first_row = first / whole_.columns;
    const std::size_t columns = std::min(values.size(), whole_.columns);
    const std::size_t rows = values.size() / columns;
    bytes_.resize(format.matrix_bytes(rows, columns).value());
    encoder_.encode(values, first, bytes_);

    const std::span<const std::byte> codes = std::span(bytes_).first(rows * format.row_bytes(columns));
    if (const RowScaledLayout* layout = format.row_scaled()) {
      tail_.resize(first_row * layout->scale.bytes());
      tail_.insert(tail_.end(), bytes_.data() + codes.size(), bytes_.data() + bytes_.size());
    }
    if (stream_.write) take(stream_.write(codes));
    const float factor = whole_.factor_of(first_row);
    const std::span<const float> factors(&factor, whole_.factors.empty() ? 0 : 1);
    if (stream_.inspect) take(stream_.inspect(values, {format, rows, columns, bytes_, factors}));
  }

  /// Without its bytes.
  MatrixView whole_;
  const EncodeStream& stream_;
  encoding::MatrixEncoder encoder_;
  std::vector<std::byte> bytes_;
  /// What a row-scaled matrix keeps after all of its codes: every band's row scales, and once the column
  /// field.
  std::vector<std::byte> tail_;
};

}  // namespace

Result<void> encode(const Format& format, std::size_t rows, std::size_t columns,
                    std::span<const float> values, std::span<std::byte> out, const EncodeOptions& options) {
  return guarded("encode", [&] {
    take(validate(MatrixView{format, rows, columns, out}));
    if (values.size() != rows * columns) {
      fail(ErrorCode::invalid_argument, "expected {}x{} values, found {}", rows, columns, values.size());
    }
    if (out.empty()) return;
    encoding::MatrixEncoder encoder(format, rows, columns, options);
    if (encoder.needs_survey() && !values.empty()) encoder.survey(values, 0);
    encoder.encode(values, 0, out);
  });
}

Result<void> encode(const Format& format, std::size_t rows, std::size_t columns,
                    std::span<const float> values, std::span<std::byte> out, Executor* executor) {
  return encode(format, rows, columns, values, out, EncodeOptions{.executor = executor});
}

Result<void> encode_stream(const Format& format, std::size_t rows, std::size_t columns,
                           const EncodeStream& stream, const EncodeOptions& options) {
  return guarded("", [&] {
    if (!stream.read) fail(ErrorCode::invalid_argument, "an EncodeStream needs `read`");
    if (rows == 0 || columns == 0) fail(ErrorCode::invalid_argument, "there are no values to encode");
    checked_product(checked_product(rows, columns, "the matrix's size"), sizeof(float), "the matrix's size");
    StreamEncoder(format, rows, columns, stream, options).run();
  });
}

}  // namespace llmcore
