#include "cpu/decode/decoder.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "cpu/decode/element_coding.hpp"
#include "cpu/simd/dispatch.hpp"

namespace llmcore::cpu {
namespace {

constexpr std::size_t stack_scratch_bytes = 24 << 10;
constexpr std::size_t prefetch_distance = 4096;

}  // namespace

Decoder::Decoder(const Format& format, Isa isa) : format_(format), kernels_(&kernels<DecodeKernels>(isa)) {
  if (format.layout()) {
    const BlockLayout layout = detail::with_integer_elements(*format.layout());
    const ElementCoding coding = coding_for_decoding(layout);
    elements_ = coding.plan;
    unpacker_.emplace(layout, coding.map, isa);
    book_.assign(layout.codebook.begin(), layout.codebook.end());
    if (!book_.empty()) book_.resize(Codebook::capacity);  // Slack bytes are looked up too.
  } else if (const BlockDecoder* decoder = format.decoder()) {
    unpacker_.emplace(*decoder);
  } else if (const NumberLayout* number = format.number(); number && number->bytes() == 1) {
    book_ = byte_values(*number);
  }
}

void Decoder::decode(const MatrixView& view, std::size_t first_row, std::size_t rows, float* values,
                     Stores stores, std::byte* scratch) const {
  if (view.columns == 0) return;
  if (format_.row_scaled()) {
    for (std::size_t row = 0; row < rows; ++row) {
      decode_scaled_row(view, first_row + row, values + row * view.columns, stores);
    }
  } else {
    const std::size_t row_blocks = view.columns / format_.block_elements();
    decode_run(view.bytes.data() + first_row * row_blocks * format_.block_bytes(), rows * row_blocks, values,
               stores, scratch);
  }
  if (stores == Stores::streamed) kernels_->end_streaming();
}

void Decoder::decode_run(const std::byte* blocks, std::size_t count, float* values, Stores stores,
                         std::byte* scratch) const {
  if (!unpacker_) return decode_numbers(blocks, count, values, stores);
  if (scratch) return decode_chunks(blocks, count, scratch, values, stores);
  alignas(CacheLine) std::byte small[stack_scratch_bytes];
  std::vector<CacheLine> large(scratch_bytes() > sizeof small ? scratch_bytes() / sizeof(CacheLine) : 0);
  decode_chunks(blocks, count, large.empty() ? small : large.front().bytes, values, stores);
}

void Decoder::decode_numbers(const std::byte* numbers, std::size_t count, float* values,
                             Stores stores) const {
  const NumberLayout& number = *format_.number();
  if (const std::optional<PlainNumber> plain = plain_number(number)) {
    kernels_->convert(*plain, numbers, count, values, stores);
  } else if (!book_.empty()) {
    for (std::size_t i = 0; i < count; ++i) values[i] = book_[static_cast<std::size_t>(numbers[i])];
  } else {
    for (std::size_t i = 0; i < count; ++i) values[i] = read_number(number, numbers + i * number.bytes());
  }
}

void Decoder::decode_chunks(const std::byte* blocks, std::size_t count, std::byte* scratch, float* values,
                            Stores stores) const {
  ElementPlan plan = elements_;
  plan.book = book_.data();
  // Memory idles while a chunk is unpacked. With shorter chunks, buffered stores bridge more of that time.
  const bool streamed = stores == Stores::streamed;
  const std::size_t chunk_blocks = divide_up(unpacker_->chunk_blocks(), streamed ? 2 : 1);
  const std::size_t block_bytes = unpacker_->block_bytes();
  for (std::size_t first = 0; first < count; first += chunk_blocks) {
    const std::size_t chunk = std::min(chunk_blocks, count - first);
    const std::byte* stored = blocks + first * block_bytes;
    if (streamed) prefetch(stored, chunk * block_bytes, prefetch_distance);
    const Groups groups = unpacker_->unpack(stored, chunk, scratch);
    kernels_->expand(plan, groups, values + first * unpacker_->block_elements(), stores);
  }
}

void Decoder::decode_scaled_row(const MatrixView& view, std::size_t row, float* values, Stores stores) const {
  const RowScaledLayout& layout = *format_.row_scaled();
  const std::byte* bytes = view.bytes.data();
  const std::byte* scale =
      bytes + layout.row_scales_offset(view.rows, view.columns) + row * layout.scale.bytes();
  const std::byte* field =
      layout.column_field ? bytes + layout.column_field_offset(view.rows, view.columns) : nullptr;
  kernels_->scale_row(bytes + row * view.columns, read_number(layout.scale, scale), field, view.columns,
                      values, stores);
}

}  // namespace llmcore::cpu
