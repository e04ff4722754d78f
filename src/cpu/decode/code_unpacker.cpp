#include "cpu/decode/code_unpacker.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <numeric>
#include <span>

#include "base/arithmetic.hpp"
#include "cpu/simd/dispatch.hpp"

namespace llmcore::cpu {
namespace {

/// A period of several blocks is kept this small, so that an incomplete one can be padded on the stack.
constexpr std::size_t max_shared_period_bytes = 2048;
constexpr std::size_t max_shared_period_codes = 1024;

/// The index that makes a byte shuffle give zero.
constexpr std::uint8_t no_byte = 0x80;

/// The part of one code that lies in one plane. Padding has no width.
struct BitField {
  std::uint32_t address = 0;
  std::uint8_t width = 0;
  /// The place of its lowest bit in the code.
  std::uint8_t position = 0;

  std::uint32_t first_byte() const { return address / 8; }
  std::uint32_t last_byte() const { return (address + width - 1) / 8; }
  std::uint32_t shift() const { return address % 8; }
  std::uint8_t ones() const { return static_cast<std::uint8_t>((1U << width) - 1); }
};

using BitFields = std::span<BitField>;

bool none_wider_than(BitFields fields, unsigned width) {
  return std::all_of(fields.begin(), fields.end(),
                     [=](const BitField& field) { return field.width <= width; });
}

bool is_empty(BitFields fields) { return none_wider_than(fields, 0); }

/// Whether `holds` is true of each `length` consecutive fields.
template <class Predicate>
bool all_parts(BitFields fields, std::size_t length, Predicate holds) {
  for (std::size_t first = 0; first < fields.size(); first += length) {
    if (!holds(fields.subspan(first, length))) return false;
  }
  return true;
}

/// Whether the fields lie at the same place in consecutive bytes.
bool is_bytewise(BitFields run) {
  const BitField& first = run.front();
  for (std::size_t i = 0; i < run_length; ++i) {
    const BitField& field = run[i];
    if (field.address != first.address + 8 * i || field.width != first.width ||
        field.position != first.position) {
      return false;
    }
  }
  return first.width > 0 && first.first_byte() == first.last_byte();
}

bool is_contiguous(BitFields fields) {
  for (std::size_t i = 0; i < fields.size(); ++i) {
    if (fields[i].first_byte() != fields[0].first_byte() + i) return false;
  }
  return true;
}

std::size_t blocks_per_period(std::size_t block_bytes, std::size_t pitch, std::size_t width) {
  std::size_t blocks = width / std::gcd(width, pitch);
  while (blocks > 1 &&
         (blocks * pitch > max_shared_period_codes || blocks * block_bytes > max_shared_period_bytes)) {
    blocks /= 2;
  }
  while (blocks * block_bytes < run_length) blocks *= 2;  // A run's load must fit inside the period.
  return blocks;
}

bool has_one_source(BitFields runs) {
  return runs.front().first_byte() == runs[runs.size() - run_length].first_byte();
}

/// Falls back on more general extractions until the pair is one that kernels are compiled for.
void settle_pair(Extraction& low, Extraction& high) {
  if (high == Extraction::none) return;
  if (high == Extraction::bits && low <= Extraction::runs) {
    if (low != Extraction::shared) low = Extraction::runs;
    return;
  }
  Extraction common = std::max(low, high);
  if (common == Extraction::shared) common = Extraction::runs;
  if (common == Extraction::bits) common = Extraction::fields;
  low = high = common;
}

}  // namespace

/// Lists where every code of a period lies, picks the cheapest extraction that reaches them all, and writes
/// its pieces.
class CodeUnpacker::Planner {
 public:
  explicit Planner(CodeUnpacker& unpacker)
      : out_(unpacker),
        width_(unpacker.width_),
        pair_length_(std::min(width_, 2 * run_length)),
        low_(round_up(unpacker.plan_.period_codes, width_)),
        high_(low_.size()) {}

  /// Places the `count` items of `code` from `first` on in each block's output.
  void place(const Code& code, std::size_t first, std::size_t count) {
    place_plane(code.low, 0, BitFields(low_).subspan(first), count);
    if (code.high) place_plane(*code.high, code.low.bits, BitFields(high_).subspan(first), count);
  }

  void finish(Isa isa) {
    CodePlan& plan = out_.plan_;
    plan.steps = low_.size() / width_;
    plan.low = cheapest_extraction(low_);
    plan.high = cheapest_extraction(high_);
    settle_pair(plan.low, plan.high);
    add_layers(low_, plan.low);
    if (plan.high != Extraction::none) add_layers(high_, plan.high);
    out_.pieces_ = std::make_shared<const std::vector<CacheLine>>(std::move(pieces_));
    plan.pieces = reinterpret_cast<const std::byte*>(out_.pieces_->data());
    out_.unpack_ = kernels<CodeKernels>(isa).find_unpack(plan);
  }

 private:
  void place_plane(const Plane& plane, std::uint32_t position, BitFields fields, std::size_t count) const {
    PlaneCursor cursor(plane);
    for (std::size_t block = 0; block < out_.period_blocks(); ++block) {
      const auto base = static_cast<std::uint32_t>(8 * block * out_.block_bytes_);
      for (BitField& field : fields.subspan(block * out_.pitch_, count)) {
        field = {base + cursor.address(), static_cast<std::uint8_t>(plane.bits),
                 static_cast<std::uint8_t>(position)};
        cursor.advance();
      }
    }
  }

  /// Where to load 16 bytes so that they hold the run's lowest field and stay inside the period.
  std::uint32_t window_of(BitFields run) const {
    auto start = static_cast<std::uint32_t>(out_.plan_.period_bytes - run_length);
    for (const BitField& field : run) {
      if (field.width > 0) start = std::min(start, field.first_byte());
    }
    return start;
  }

  bool fits_window(BitFields run) const {
    const std::uint32_t end = window_of(run) + run_length;
    return std::all_of(run.begin(), run.end(),
                       [end](const BitField& field) { return field.width == 0 || field.last_byte() < end; });
  }

  Extraction cheapest_bytewise(BitFields plane) const {
    if (!all_parts(plane, width_, is_contiguous)) {
      return all_parts(plane, pair_length_, has_one_source) ? Extraction::shared : Extraction::runs;
    }
    const auto is_byte = [](const BitField& field) { return field.width == 8; };
    return std::all_of(plane.begin(), plane.end(), is_byte) ? Extraction::bytes : Extraction::whole;
  }

  Extraction cheapest_extraction(BitFields plane) const {
    if (is_empty(plane)) return Extraction::none;
    if (all_parts(plane, run_length, is_bytewise)) return cheapest_bytewise(plane);
    const auto fits = [this](BitFields part) { return fits_window(part); };
    if (none_wider_than(plane, 1) && all_parts(plane, pair_length_, fits)) return Extraction::bits;
    return all_parts(plane, run_length, fits) ? Extraction::fields : Extraction::scattered;
  }

  /// Plans every field of `plane`, and takes its width away to mark that.
  void add_layers(BitFields plane, Extraction extraction) {
    const std::size_t piece_bytes = piece_vectors * width_;
    const std::size_t layer_bytes = out_.plan_.steps * piece_bytes;
    do {
      const std::size_t start = out_.plan_.layers++ * layer_bytes;
      pieces_.resize(divide_up(start + layer_bytes, sizeof(CacheLine)));
      auto* piece = reinterpret_cast<std::uint8_t*>(pieces_.data()) + start;
      for (std::size_t first = 0; first < plane.size(); first += width_, piece += piece_bytes) {
        write_piece(plane.subspan(first, width_), extraction, piece);
      }
    } while (!is_empty(plane));
  }

  void write_piece(BitFields vector, Extraction extraction, std::uint8_t* piece) const {
    std::uint8_t* controls = piece + width_;
    const bool shared = extraction == Extraction::shared || extraction == Extraction::bits;
    const std::size_t length = shared ? pair_length_ : run_length;
    for (std::size_t first = 0; first < width_; first += length) {
      const std::uint32_t window = window_of(vector.subspan(first, length));
      std::memcpy(piece + first / length * sizeof window, &window, sizeof window);
      for (std::size_t i = first; i < first + length; ++i) {
        BitField& field = vector[i];
        if (field.width == 0 || field.last_byte() >= window + run_length) continue;
        const auto byte = static_cast<std::uint8_t>(field.first_byte() - window);
        if (extraction <= Extraction::runs) control_bytewise(field, i, controls);
        if (extraction == Extraction::bits) control_bit(field, byte, i, controls);
        if (extraction >= Extraction::fields) control_field(field, byte, i, controls);
        field.width = 0;
      }
    }
  }

  void control_bytewise(const BitField& field, std::size_t i, std::uint8_t* controls) const {
    controls[width_ + i] = field.ones();
    if (i % 4 != 0) return;  // Shifts are by 32-bit lane.
    controls[i] = static_cast<std::uint8_t>(field.shift());
    controls[2 * width_ + i] = field.position;
  }

  void control_bit(const BitField& field, std::uint8_t byte, std::size_t i, std::uint8_t* controls) const {
    controls[i] = byte;
    controls[width_ + i] = static_cast<std::uint8_t>(1U << field.shift());
    controls[2 * width_ + i] = static_cast<std::uint8_t>(1U << field.position);
  }

  /// The field's bytes go to a 16-bit lane, where a multiplication moves it to its place in the upper byte.
  void control_field(const BitField& field, std::uint8_t byte, std::size_t i, std::uint8_t* controls) const {
    std::uint8_t* shuffle = controls + i % 2 * width_ + i / 2 * 2;
    shuffle[0] = byte;
    shuffle[1] = field.last_byte() > field.first_byte() ? byte + 1 : no_byte;
    const auto multiplier = static_cast<std::uint16_t>(1U << (8 + field.position - field.shift()));
    std::memcpy(shuffle + 2 * width_, &multiplier, sizeof multiplier);
    controls[4 * width_ + i] = static_cast<std::uint8_t>(field.ones() << field.position);
  }

  CodeUnpacker& out_;
  std::size_t width_;
  std::size_t pair_length_;
  std::vector<BitField> low_;
  std::vector<BitField> high_;
  std::vector<CacheLine> pieces_;
};

CodeUnpacker::CodeUnpacker(std::size_t block_bytes, std::size_t pitch, Isa isa, const ByteMap& map)
    : width_(vector_bytes_of(isa)),
      block_bytes_(block_bytes),
      pitch_(pitch),
      period_shift_(std::countr_zero(blocks_per_period(block_bytes, pitch, width_))),
      plan_{
          .map = map, .period_bytes = block_bytes << period_shift_, .period_codes = pitch << period_shift_} {}

CodeUnpacker CodeUnpacker::of_elements(const BlockLayout& layout, Isa isa, const ByteMap& map) {
  CodeUnpacker unpacker(layout.block_bytes, layout.elements, isa, map);
  Planner planner(unpacker);
  planner.place(layout.element, 0, layout.elements);
  planner.finish(isa);
  return unpacker;
}

CodeUnpacker CodeUnpacker::of_sub_blocks(const BlockLayout& layout, Isa isa, const ByteMap& map) {
  const SubBlocks& sub = *layout.sub;
  // Padding keeps a run within one block, whose neighbour's scales are too far away for the same load.
  const std::size_t pitch = round_up(std::size_t{sub.count} * (sub.min ? 2 : 1), run_length);
  CodeUnpacker unpacker(layout.block_bytes, pitch, isa, map);
  Planner planner(unpacker);
  planner.place(sub.scale, 0, sub.count);
  if (sub.min) planner.place(*sub.min, sub.count, sub.count);
  planner.finish(isa);
  return unpacker;
}

std::size_t CodeUnpacker::output_bytes(std::size_t count) const {
  return round_up(count, period_blocks()) * pitch_ + width_;
}

void CodeUnpacker::unpack(const std::byte* blocks, std::size_t count, std::uint8_t* codes) const {
  const std::size_t periods = count >> period_shift_;
  const std::size_t done = periods << period_shift_;
  unpack_(plan_, blocks, periods, codes);
  if (done < count) unpack_padded(blocks + done * block_bytes_, count - done, codes + done * pitch_);
}

void CodeUnpacker::unpack_padded(const std::byte* blocks, std::size_t count, std::uint8_t* codes) const {
  std::array<std::byte, max_shared_period_bytes> period;
  const std::size_t size = count * block_bytes_;
  std::memcpy(period.data(), blocks, size);
  std::memset(period.data() + size, 0, plan_.period_bytes - size);
  unpack_(plan_, period.data(), 1, codes);
}

}  // namespace llmcore::cpu
