#include "cpu/decoder.hpp"

#include <algorithm>
#include <array>

#include "cpu/dispatch.hpp"

namespace llmcore::cpu {
namespace {

struct alignas(64) CacheLine {
  std::byte bytes[64];
};

constexpr std::size_t stack_scratch_bytes = 24 << 10;

}  // namespace

Decoder::Decoder(const Format& format, Isa isa) : format_(format), kernels_(&kernels<DecodeKernels>(isa)) {
  if (const BlockLayout* layout = format.layout()) {
    coding_ = coding_for_decoding(*layout);
    unpacker_.emplace(*layout, coding_.map, isa);
    book_.assign(layout->codebook.begin(), layout->codebook.end());
    if (!book_.empty()) book_.resize(Codebook::capacity);  // Slack bytes are looked up too.
  } else if (const BlockDecoder* decoder = format.decoder()) {
    unpacker_.emplace(*decoder);
  } else if (const NumberLayout* number = format.number(); number && number->bytes() == 1) {
    book_ = byte_values(*number);
  }
}

void Decoder::decode(const MatrixView& view, std::size_t first_row, std::size_t rows, float* values,
                     Stores stores) const {
  if (view.columns == 0) return;
  if (format_.row_scaled()) {
    for (std::size_t row = 0; row < rows; ++row) {
      decode_scaled_row(view, first_row + row, values + row * view.columns, stores);
    }
  } else {
    const std::size_t row_blocks = view.columns / format_.block_elements();
    decode_run(view.bytes.data() + first_row * row_blocks * format_.block_bytes(), rows * row_blocks, values,
               stores);
  }
  if (stores == Stores::streamed) kernels_->end_streaming();
}

void Decoder::decode_run(const std::byte* blocks, std::size_t count, float* values, Stores stores) const {
  if (!unpacker_) return decode_numbers(blocks, count, values, stores);
  if (unpacker_->scratch_bytes() <= stack_scratch_bytes) {
    alignas(CacheLine) std::byte scratch[stack_scratch_bytes];
    return decode_chunks(blocks, count, scratch, values, stores);
  }
  std::vector<CacheLine> scratch(unpacker_->scratch_bytes() / sizeof(CacheLine));
  decode_chunks(blocks, count, reinterpret_cast<std::byte*>(scratch.data()), values, stores);
}

void Decoder::decode_numbers(const std::byte* numbers, std::size_t count, float* values,
                             Stores stores) const {
  const NumberLayout& number = *format_.number();
  if (const std::optional<PlainNumber> plain = plain_number(number)) {
    kernels_->convert(*plain, numbers, count, values, stores);
  } else if (!book_.empty()) {
    kernels_->read_fields({.table = book_.data()}, numbers, 1, count, values);
  } else {
    for (std::size_t i = 0; i < count; ++i) values[i] = read_number(number, numbers + i * number.bytes());
  }
}

void Decoder::decode_chunks(const std::byte* blocks, std::size_t count, std::byte* scratch, float* values,
                            Stores stores) const {
  const ElementPlan plan{
      .kind = coding_.kind, .slope = coding_.slope, .addend = coding_.addend, .book = book_.data()};
  for (std::size_t first = 0; first < count; first += unpacker_->chunk_blocks()) {
    const std::size_t chunk = std::min(unpacker_->chunk_blocks(), count - first);
    const Groups groups = unpacker_->unpack(blocks + first * unpacker_->block_bytes(), chunk, scratch);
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

std::shared_ptr<const Decoder> cached_decoder(const Format& format, Isa isa) {
  struct Entry {
    Format format{};
    Isa isa{};
    std::shared_ptr<const Decoder> decoder{};
  };
  constexpr std::size_t capacity = 16;  // More formats than a model mixes.
  thread_local std::array<Entry, capacity> entries;
  thread_local std::size_t oldest = 0;

  for (const Entry& entry : entries) {
    if (entry.decoder && entry.isa == isa && entry.format == format) return entry.decoder;
  }
  Entry& entry = entries[oldest++ % capacity];
  entry = {format, isa, std::make_shared<const Decoder>(format, isa)};
  return entry.decoder;
}

}  // namespace llmcore::cpu
