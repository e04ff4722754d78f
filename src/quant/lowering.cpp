#include "quant/lowering.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>
#include <utility>

#include "base/arithmetic.hpp"
#include "llmcore/quant/validation.hpp"

namespace llmcore {
namespace {

using Streams = CompositePart::Streams;

/// The backends' kernels want blocks of a multiple of the first. The second makes the terms negligible.
constexpr std::size_t shortest_block = 16;
constexpr std::size_t longest_block = 256;

/// For walks down a column, whose steps are too long for the processor to foresee.
[[gnu::always_inline]] inline void load_soon(std::span<const std::byte> bytes, std::size_t offset) {
  if (offset < bytes.size()) __builtin_prefetch(&bytes[offset], 0, 2);
}

NumberLayout held_as(const CompositePart& part) {
  const bool is_plain = part.codebook.empty() && part.bias == 0 && detail::is_field_number(part.number);
  return is_plain ? part.number : numbers::f32;
}

/// The length of the runs of columns that share all their terms, but for the last of a row.
std::size_t run_length(const CompositeView& view) {
  std::size_t length = 0;
  for (const auto& part : {std::optional(view.scales), view.zeros, view.minimums, view.outer_scales}) {
    if (part && part->streams == Streams::flat) {
      length = std::gcd(length, std::gcd(part->tile_columns, view.columns));
    } else if (part && part->tile_columns < view.columns) {
      length = std::gcd(length, part->tile_columns);
    }
  }
  return length == 0 ? view.columns : length;
}

template <std::size_t size>
void scatter_numbers(std::span<const std::uint32_t> bits, std::byte* first, std::size_t stride) {
  for (std::size_t i = 0; i < bits.size(); ++i) std::memcpy(first + i * stride, &bits[i], size);
}

void scatter_numbers(std::span<const std::uint32_t> bits, std::size_t size, std::byte* first,
                     std::size_t stride) {
  (size == 1 ? scatter_numbers<1> : size == 2 ? scatter_numbers<2> : scatter_numbers<4>)(bits, first, stride);
}

/// Writes the value of each of `count` codes, a multiple of 8. It may read 8 bytes past them.
template <std::size_t bits>
void look_up_codes(const std::byte* stream, std::size_t count, const float* __restrict table,
                   float* __restrict values) {
  for (; count > 0; count -= 8, stream += bits, values += 8) {
    std::uint64_t codes = 0;
    std::memcpy(&codes, stream, sizeof codes);
#pragma GCC unroll 8
    for (std::size_t i = 0; i < 8; ++i) values[i] = table[codes >> i * bits & ((1U << bits) - 1)];
  }
}

constexpr std::array code_lookups{look_up_codes<1>, look_up_codes<2>, look_up_codes<3>, look_up_codes<4>,
                                  look_up_codes<5>, look_up_codes<6>, look_up_codes<7>, look_up_codes<8>};

}  // namespace

/// Some rows of one matrix. Their words alternate, so that the compiler moves the codes of many rows at once.
struct Lowering::Band {
  Range rows{};
  std::vector<Word> streams{};
  std::vector<Word> blocks{};
};

Lowering::Lowering(const CompositeView& view) : view_(view), map_{view.columns} {
  const std::optional<CompositePart>& offsets = view.zeros ? view.zeros : view.minimums;
  scale_number_ = view.outer_scales ? numbers::f32 : held_as(view.scales);
  if (offsets) offset_number_ = held_as(*offsets);
  plan_blocks(scale_number_.bits() + offset_number_.bits());
  plan_moves();
  terms_ = BlockTerms(view, term_columns_);

  const CompositePart& codes = view.codes;
  const std::uint32_t bits = codes.number.bits();
  for (std::uint32_t code = 0; code < 1U << bits; ++code)
    code_values_[code] = detail::item_value(codes, (code + codes.item_addend) % (1U << bits));
  const auto elements = static_cast<std::uint32_t>(block_columns_);
  const auto code_bytes = static_cast<std::uint32_t>(4 * block_words_);
  const auto scale_end = static_cast<std::uint32_t>(code_bytes + scale_number_.bytes());
  BlockLayout layout{.elements = elements,
                     .block_bytes = scale_end + static_cast<std::uint32_t>(offset_number_.bytes()),
                     .element = {codes.number, codes.bias, {bits, 0, {{{elements, std::int32_t(bits)}}}}},
                     .scale = Field{scale_number_, code_bytes},
                     .min_multiplier = view.zeros ? min_is_zero : 1};
  const std::array<std::uint8_t, 8> swapped_pairs{1, 0, 3, 2, 5, 4, 7, 6};
  copies_blocks_ = copies_streams_ && map_.sources.empty() && view.columns % elements == 0 &&
                   elements * bits % 32 == 0 && codes.crosses_words && codes.word_stride == 4 &&
                   codes.word_addend == 0 &&
                   (codes.order == CompositePart{}.order || codes.order == swapped_pairs);
  if (const auto width = static_cast<std::int32_t>(bits); copies_blocks_ && codes.order == swapped_pairs)
    layout.element.low = {bits, bits, {{{2, -width}, {elements / 2, 2 * width}}}};
  if (offsets) layout.min = Field{offset_number_, scale_end};
  if (!codes.codebook.empty() || codes.item_addend != 0 || codes.number == numbers::e2m1) {
    layout.element = {numbers::unsigned_integer(bits), 0, layout.element.low};
    layout.codebook = Codebook(std::span(code_values_).first(std::size_t{1} << bits));
  }
  shape_ = {{layout, "composite"}, view.rows, term_columns_.size() * block_columns_, {}, view.factors};
  if (term_columns_.size() * layout.block_bytes > sizeof(float) * round_up(view.columns, longest_block))
    shape_ = {numbers::f32, view.rows, view.columns, {}, view.factors};
}

bool Lowering::gives_stored_blocks() const {
  const BlockLayout* layout = shape_.format.layout();
  return layout && map_.sources.empty() && shape_.columns == view_.columns && shape_.factors.empty() &&
         validate(*layout);
}

void Lowering::plan_blocks(std::size_t term_bits) {
  const std::size_t columns = view_.columns;
  const std::size_t bits = view_.codes.number.bits();
  const std::size_t length = run_length(view_);
  // Each column behind the one at which its terms are read.
  std::vector<std::pair<std::size_t, std::uint32_t>> sorted(columns);
  for (std::size_t column = 0; column < columns; ++column) {
    sorted[column] = {view_.group_of_column ? detail::group_of(view_, column) : column - column % length,
                      column};
  }
  const bool in_order = std::is_sorted(sorted.begin(), sorted.end());
  if (!in_order) std::sort(sorted.begin(), sorted.end());
  std::vector<Range> runs;
  for (std::size_t i = 0; i < columns; ++i) {
    if (i == 0 || sorted[i].first != sorted[i - 1].first) runs.push_back({i, i});
    ++runs.back().end;
  }

  // The length that takes the fewest bits. Backends cut a row's last block short, unless it is sorted.
  std::size_t least = SIZE_MAX;
  bool needs_map = true;
  for (std::size_t candidate = shortest_block; candidate <= longest_block; candidate += shortest_block) {
    if (!std::has_single_bit(candidate) &&
        (candidate != round_up(runs[0].size(), shortest_block) || runs.size() == 1))
      continue;
    std::size_t blocks = 0;
    bool maps = !in_order;
    for (const Range& run : runs) {
      blocks += divide_up(run.size(), candidate);
      maps = maps || run.begin % candidate != 0;
    }
    const std::size_t size = blocks * term_bits + (maps ? blocks * candidate : columns) * bits;
    if (size >= least) continue;
    least = size;
    block_columns_ = candidate;
    needs_map = maps;
  }
  block_words_ = divide_up(block_columns_ * bits, 32);
  for (const Range& run : runs) {
    term_columns_.insert(term_columns_.end(), divide_up(run.size(), block_columns_), sorted[run.begin].first);
    if (!needs_map) continue;
    for (std::size_t i = run.begin; i < run.end; ++i) map_.sources.push_back(sorted[i].second);
    map_.sources.resize(term_columns_.size() * block_columns_, ColumnMap::padding);
  }
}

/// To the last word. Codes that go the same way from the same word move together.
void Lowering::add_move(const Move& move) {
  for (Move& other : std::span(moves_).subspan(move_ends_.size() > 1 ? move_ends_.rbegin()[1] : 0)) {
    if (other.from != move.from || other.right != move.right || other.left != move.left) continue;
    other.mask |= move.mask;
    return;
  }
  moves_.push_back(move);
}

void Lowering::plan_moves() {
  const CompositePart& codes = view_.codes;
  const std::uint32_t bits = codes.number.bits();
  copies_streams_ = codes.streams == Streams::rows ||
                    (codes.streams == Streams::flat && view_.columns % 8 == 0 && codes.crosses_words &&
                     codes.word_stride == 4 && codes.word_addend == 0);
  CompositePart stream = copies_streams_ ? codes : CompositePart{.number = codes.number};
  stream.word_stride = 1;
  bool is_identity = true;
  for (std::size_t at = 0; at < term_columns_.size() * block_columns_; ++at) {
    const std::size_t column = map_.sources.empty() ? at : map_.sources[at];
    if (column >= view_.columns) continue;
    const detail::ItemPlace place = detail::place_in_stream(stream, column);
    std::size_t from = 32 * place.word + place.bit;
    std::size_t to = at / block_columns_ * block_words_ * 32 + at % block_columns_ * bits;
    is_identity = is_identity && from == to;
    for (std::size_t left = bits, width = 0; left > 0; left -= width, from += width, to += width) {
      width = std::min({left, 32 - from % 32, 32 - to % 32});
      move_ends_.resize(to / 32 + 1, moves_.size());
      const auto right = static_cast<std::uint32_t>(std::max(from % 32, to % 32) - to % 32);
      add_move({static_cast<std::uint32_t>(from / 32), right, ((1U << width) - 1) << (from % 32 - right),
                static_cast<std::uint32_t>(to % 32 + right - from % 32)});
      move_ends_.back() = moves_.size();
      stream_words_ = std::max(stream_words_, from / 32 + 1);
    }
  }
  // The bits that follow a row in its last word may be anything, but padding has to be finite.
  if (is_identity && view_.columns * bits % 32 == 0) moves_ = {};
}

Range Lowering::code_window(Range rows, std::size_t size) const {
  const CompositePart& codes = view_.codes;
  const std::size_t height = view_.rows / view_.matrices;
  const bool is_row_major = codes.streams == Streams::rows && codes.word_stride == 4 &&
                            codes.matrix_stride >= (view_.matrices > 1 ? height * codes.stream_stride : 0);
  if (!is_row_major) return {0, size};
  return {row_start(rows.begin), std::min(size, row_start(rows.end - 1) + 4 * stream_words_)};
}

void Lowering::set_code_window(std::size_t first_byte, std::span<const std::byte> bytes) {
  window_start_ = first_byte;
  view_.codes.bytes = bytes;
}

std::size_t Lowering::row_stride() const {
  const CompositePart& codes = view_.codes;
  return codes.streams == Streams::flat ? view_.columns * codes.number.bits() / 8 : codes.stream_stride;
}

std::size_t Lowering::row_start(std::size_t row) const {
  const std::size_t height = view_.rows / view_.matrices;
  return row / height * view_.codes.matrix_stride + row % height * row_stride();
}

void Lowering::load_streams(Band& band) const {
  const CompositePart& codes = view_.codes;
  const std::size_t stride = row_stride();
  const std::size_t first = row_start(band.rows.begin) - window_start_;
  const std::span<const std::byte> bytes = codes.bytes;
  const std::size_t rows = band.rows.size();
  const std::size_t word_stride = codes.word_stride;
  const std::uint32_t addend = codes.word_addend;
  // A few words of each row at a time, so that both ways of storing them use whole lines of the cache.
  const std::size_t step = stride == 4 ? 1 : 16;
  for (std::size_t begin = 0; begin < stream_words_; begin += step) {
    Word* const words = &band.streams[begin];
    const std::size_t start = first + begin * word_stride;
    if (stride == 4 && addend == 0 && start + sizeof(Word) <= bytes.size()) {
      for (std::size_t i = 0; i <= sizeof(Word); i += sizeof(Word) / 2)
        load_soon(bytes, start + 12 * word_stride + i);
      std::memcpy(words, &bytes[start], sizeof(Word));
      continue;
    }
    const std::size_t count = std::min(step, stream_words_ - begin);
    for (std::size_t row = 0; row < rows; ++row) {
      for (std::size_t i = 0; i < count; ++i)
        words[i][row] = load_word(bytes, start + row * stride + i * word_stride) + addend;
    }
  }
}

/// For nibbles whose words run down the columns: transposes them eight by eight.
void Lowering::load_across_streams(Band& band) const {
  using Column = std::uint32_t __attribute__((vector_size(band_rows / 2)));
  const CompositePart& codes = view_.codes;
  const std::size_t height = view_.rows / view_.matrices;
  const std::size_t first = band.rows.begin / height * codes.matrix_stride + band.rows.begin % height / 2;
  for (std::size_t word = 0; word < stream_words_; ++word) {
    Column square[8]{};
    for (std::size_t i = 0; i < 8 && 8 * word + i < view_.columns; ++i) {
      const std::size_t start = first + (8 * word + i) * codes.stream_stride;
      load_soon(codes.bytes, start + 32 * codes.stream_stride);
      std::memcpy(&square[i], &codes.bytes[start], sizeof(Column));
    }
    const auto exchange = [&](std::size_t distance, std::uint32_t mask) {
#pragma GCC unroll 8
      for (std::size_t i = 0; i < 8; ++i) {
        if ((i & distance) != 0) continue;
        const Column changed = ((square[i] >> 4 * distance) ^ square[i + distance]) & mask;
        square[i] ^= changed << 4 * distance;
        square[i + distance] ^= changed;
      }
    };
    exchange(4, 0x0000FFFF);
    exchange(2, 0x00FF00FF);
    exchange(1, 0x0F0F0F0F);
    for (std::size_t i = 0; i < 8; ++i) {
      const Column rows = square[codes.order[i]];
#pragma GCC unroll 8
      for (std::size_t j = 0; j < band_rows / 8; ++j) band.streams[word][8 * j + i] = rows[j];
    }
  }
}

void Lowering::load_one_by_one(Band& band) const {
  CompositePart codes = view_.codes;
  codes.item_addend = 0;  // The values of the codes have it.
  const std::size_t bits = codes.number.bits();
  std::fill(band.streams.begin(), band.streams.end(), Word{});
  for (std::size_t row = 0; row < band.rows.size(); ++row) {
    for (std::size_t column = 0, at = 0; column < view_.columns; ++column, at += bits) {
      const std::uint32_t code =
          detail::item_bits(codes, detail::place_of(view_, codes, band.rows.begin + row, column));
      band.streams[at / 32][row] |= code << at % 32;
      if (at % 32 + bits > 32) band.streams[at / 32 + 1][row] |= code >> (32 - at % 32);
    }
  }
}

void Lowering::move_codes(Band& band) const {
  using Lanes = std::uint32_t __attribute__((vector_size(16)));
  constexpr std::size_t count = sizeof(Word) / sizeof(Lanes);
  for (std::size_t word = 0, next = 0; word < move_ends_.size(); ++word) {
    Lanes joined[count]{};
    for (; next < move_ends_[word]; ++next) {
      const Move move = moves_[next];
#pragma GCC unroll 8
      for (std::size_t i = 0; i < count; ++i) {
        Lanes lanes;
        std::memcpy(&lanes, &band.streams[move.from][4 * i], sizeof lanes);
        joined[i] |= (lanes >> move.right & move.mask) << move.left;
      }
    }
    std::memcpy(&band.blocks[word], joined, sizeof joined);
  }
}

/// Calls `use(band, words)` with the words of each band's blocks.
template <class Use>
void Lowering::for_each_band(Range rows, const Use& use) const {
  const std::size_t blocks = term_columns_.size();
  const std::size_t words = blocks * block_words_;
  Band band{.streams = std::vector<Word>(moves_.empty() ? words : stream_words_),
            .blocks = std::vector<Word>(moves_.empty() ? 0 : words)};
  const CompositePart& codes = view_.codes;
  const bool has_nibble_columns = codes.streams == Streams::columns && codes.number.bits() == 4 &&
                                  codes.word_stride == 4 && codes.word_addend == 0;
  const std::size_t height = view_.rows / view_.matrices;
  for (std::size_t row = rows.begin; row < rows.end; row = band.rows.end) {
    const std::size_t room = std::min(band_rows - row % height % band_rows, height - row % height);
    band.rows = {row, std::min(rows.end, row + room)};
    if (copies_streams_) {
      load_streams(band);
    } else if (has_nibble_columns && band.rows.size() == band_rows) {
      load_across_streams(band);
    } else {
      load_one_by_one(band);
    }
    if (!moves_.empty()) move_codes(band);
    use(band, (moves_.empty() ? band.streams : band.blocks).data());
  }
}

void Lowering::lower_terms(Range rows, BlockTerms::Band& terms, std::byte* bytes) const {
  const BlockLayout& layout = *shape_.format.layout();
  terms_.read(rows, scale_number_, offset_number_, terms);
  scatter_numbers(terms.scales, scale_number_.bytes(), bytes + layout.scale->byte_offset, layout.block_bytes);
  if (!layout.min) return;
  scatter_numbers(terms.offsets, offset_number_.bytes(), bytes + layout.min->byte_offset, layout.block_bytes);
}

void Lowering::lower(Range rows, std::byte* bytes) const {
  if (!shape_.format.layout()) return decode(rows, reinterpret_cast<float*>(bytes), false);
  const std::size_t blocks = term_columns_.size();
  const std::size_t block_bytes = shape_.format.block_bytes();
  const std::size_t block_words = block_words_;
  BlockTerms::Band terms;
  for (std::size_t row = rows.begin; copies_blocks_ && row < rows.end; ++row) {
    std::byte* const first = bytes + (row - rows.begin) * blocks * block_bytes;
    const std::byte* const stream = &view_.codes.bytes[row_start(row) - window_start_];
    for (std::size_t block = 0; block < blocks; ++block)
      std::memcpy(first + block * block_bytes, stream + 4 * block * block_words, 4 * block_words);
    if ((row - rows.begin) % band_rows == 0)
      lower_terms({row, std::min(rows.end, row + band_rows)}, terms, first);
  }
  if (copies_blocks_) return;
  for_each_band(rows, [&](const Band& band, const Word* words) {
    lower_terms(band.rows, terms, bytes + (band.rows.begin - rows.begin) * blocks * block_bytes);
    // In runs of blocks whose words stay in the cache while each row takes its own.
    const std::size_t step = divide_up(64, block_words);
    for (std::size_t begin = 0; begin < blocks; begin += step) {
      const std::size_t end = std::min(blocks, begin + step);
      for (std::size_t row = 0, count = band.rows.size(); row < count; ++row) {
        std::byte* to = bytes + ((band.rows.begin - rows.begin + row) * blocks + begin) * block_bytes;
        for (const Word* from = words + begin * block_words; from < words + end * block_words;
             from += block_words, to += block_bytes) {
          for (std::size_t i = 0; i < block_words; ++i) std::memcpy(to + 4 * i, &from[i][row], 4);
        }
      }
    }
  });
}

void Lowering::decode(Range rows, float* values) const { decode(rows, values, true); }

void Lowering::decode(Range rows, float* values, bool with_factors) const {
  const auto look_up = code_lookups[view_.codes.number.bits() - 1];
  const std::size_t length = block_columns_;
  const std::size_t columns = view_.columns;
  const std::size_t blocks = term_columns_.size();
  const std::size_t row_words = blocks * block_words_;
  const bool is_direct = map_.sources.empty() && blocks * length == columns;
  std::vector<float> staged(is_direct ? 0 : blocks * length);
  std::vector<std::uint32_t> places(map_.sources.empty() ? 0 : columns);
  for (std::uint32_t place = 0; place < map_.sources.size(); ++place) {
    if (map_.sources[place] != ColumnMap::padding) places[map_.sources[place]] = place;
  }
  std::vector<std::uint32_t> stream(row_words + 2);
  BlockTerms::Band terms;
  for_each_band(rows, [&](const Band& band, const Word* words) {
    terms_.read(band.rows, numbers::f32, numbers::f32, terms);
    for (std::size_t row = band.rows.begin; row < band.rows.end; ++row, values += columns) {
      const std::size_t lane = row - band.rows.begin;
      for (std::size_t i = 0; i < row_words; ++i) stream[i] = words[i][lane];
      float* const first = is_direct ? values : staged.data();
      for (std::size_t block = 0; block < blocks; ++block) {
        look_up(reinterpret_cast<const std::byte*>(&stream[block * block_words_]), length,
                code_values_.data(), first + block * length);
      }
      const float factor = with_factors ? shape_.factor_of(row) : 1;
      for (std::size_t block = 0; block < blocks; ++block) {
        const std::size_t term = lane * blocks + block;
        // Subtracting 0 and adding -0 leave every value as it is.
        const float zero = view_.zeros ? std::bit_cast<float>(terms.offsets[term]) : 0.0F;
        const float minimum = view_.minimums ? std::bit_cast<float>(terms.offsets[term]) : -0.0F;
        const float scale = std::bit_cast<float>(terms.scales[term]);
        for (float* run = first + block * length; run < first + (block + 1) * length; run += shortest_block) {
#pragma GCC unroll 4
          for (std::size_t i = 0; i < shortest_block; ++i)
            run[i] = ((run[i] - zero) * scale + minimum) * factor;
        }
      }
      if (!is_direct && places.empty()) std::copy_n(first, columns, values);
      std::transform(places.begin(), places.end(), values,
                     [first](std::uint32_t place) { return first[place]; });
    }
  });
}

}  // namespace llmcore
