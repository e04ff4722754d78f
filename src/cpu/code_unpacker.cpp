#include "cpu/code_unpacker.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <span>

#include "base/arithmetic.hpp"
#include "cpu/dispatch.hpp"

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

bool is_empty(BitFields fields) {
  return std::all_of(fields.begin(), fields.end(), [](const BitField& field) { return field.width == 0; });
}

BitFields run_of(BitFields vector, std::size_t run) { return vector.subspan(run * run_length, run_length); }

/// Whether the fields lie at the same place in 16 consecutive bytes.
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

std::size_t blocks_per_period(std::size_t block_bytes, std::size_t pitch, std::size_t width) {
  std::size_t blocks = width / std::gcd(width, pitch);
  if (blocks * pitch > max_shared_period_codes || blocks * block_bytes > max_shared_period_bytes) {
    blocks =
        std::max<std::size_t>(1, std::min(divide_up(width, pitch), max_shared_period_bytes / block_bytes));
  }
  while (blocks * block_bytes < run_length) blocks *= 2;  // A run's load must fit inside the period.
  return blocks;
}

}  // namespace

/// Lists where every code of a period lies, then picks the cheapest extraction for each vector of them.
class CodeUnpacker::Planner {
 public:
  explicit Planner(CodeUnpacker& unpacker)
      : out_(unpacker),
        width_(unpacker.width_),
        runs_(width_ / run_length),
        low_(round_up(unpacker.period_blocks_ * unpacker.pitch_, width_)),
        high_(low_.size()) {}

  /// Places the `count` items of `code` from `first` on in each block's output.
  void place(const Code& code, std::size_t first, std::size_t count) {
    place_plane(code.low, 0, BitFields(low_).subspan(first), count);
    if (code.high) place_plane(*code.high, code.low.bits, BitFields(high_).subspan(first), count);
  }

  void add_steps() {
    for (std::size_t first = 0; first < low_.size(); first += width_) {
      add_step(BitFields(low_).subspan(first, width_), BitFields(high_).subspan(first, width_));
    }
  }

 private:
  void place_plane(const Plane& plane, std::uint32_t position, BitFields fields, std::size_t count) const {
    PlaneCursor cursor(plane);
    for (std::size_t block = 0; block < out_.period_blocks_; ++block) {
      const auto base = static_cast<std::uint32_t>(8 * block * out_.block_bytes_);
      for (BitField& field : fields.subspan(block * out_.pitch_, count)) {
        field = {base + cursor.address(), static_cast<std::uint8_t>(plane.bits),
                 static_cast<std::uint8_t>(position)};
        cursor.advance();
      }
    }
  }

  void add_step(BitFields low, BitFields high) {
    Step step{.first_piece = static_cast<std::uint32_t>(out_.pieces_.size())};
    step.scattered = !fits_one_piece(low) || !fits_one_piece(high);
    if (step.scattered) {
      while (!is_empty(low)) take_fields(low);
      while (!is_empty(high)) take_fields(high);
    } else {
      step.low = add_piece(low);
      if (!is_empty(high)) step.high = add_piece(high);
    }
    step.pieces = static_cast<std::uint32_t>(out_.pieces_.size()) - step.first_piece;
    out_.steps_.push_back(step);
  }

  /// Where to load 16 bytes so that they hold the run's lowest field and stay inside the period.
  std::uint32_t window_of(BitFields run) const {
    auto start = static_cast<std::uint32_t>(out_.period_blocks_ * out_.block_bytes_ - run_length);
    for (const BitField& field : run) {
      if (field.width > 0) start = std::min(start, field.first_byte());
    }
    return start;
  }

  bool fits_one_piece(BitFields vector) const {
    for (std::size_t run = 0; run < runs_; ++run) {
      const std::uint32_t end = window_of(run_of(vector, run)) + run_length;
      for (const BitField& field : run_of(vector, run)) {
        if (field.width > 0 && field.last_byte() >= end) return false;
      }
    }
    return true;
  }

  Extraction add_piece(BitFields vector) {
    bool bytewise = true;
    for (std::size_t run = 0; run < runs_; ++run) bytewise = bytewise && is_bytewise(run_of(vector, run));
    if (bytewise) return add_runs(vector);
    if (std::all_of(vector.begin(), vector.end(), [](const BitField& field) { return field.width <= 1; })) {
      return add_bits(vector);
    }
    return take_fields(vector);
  }

  /// Appends a piece that loads each run's window, and returns its zeroed control vectors.
  std::uint8_t* new_piece(BitFields vector, std::size_t control_vectors) {
    Piece& piece = out_.pieces_.emplace_back();
    for (std::size_t run = 0; run < runs_; ++run) piece.offsets[run] = window_of(run_of(vector, run));
    piece.controls = static_cast<std::uint32_t>(out_.controls_.size());
    out_.controls_.resize(piece.controls + control_vectors * width_);
    return &out_.controls_[piece.controls];
  }

  /// The place of code `i`'s first byte among those that the newest piece loads for its run.
  std::uint32_t byte_in_window(BitFields vector, std::size_t i) const {
    return vector[i].first_byte() - out_.pieces_.back().offsets[i / run_length];
  }

  Extraction add_runs(BitFields vector) {
    std::uint8_t* controls = new_piece(vector, 3);
    bool whole = true;
    for (std::size_t i = 0; i < width_; ++i) {
      controls[width_ + i] = vector[i].ones();
      whole = whole && vector[i].first_byte() == vector[0].first_byte() + i;
      if (i % 4 != 0) continue;  // Shifts are by 32-bit lane.
      controls[i] = static_cast<std::uint8_t>(vector[i].shift());
      controls[2 * width_ + i] = vector[i].position;
    }
    return whole ? Extraction::whole : Extraction::runs;
  }

  Extraction add_bits(BitFields vector) {
    std::uint8_t* controls = new_piece(vector, 3);
    for (std::size_t i = 0; i < width_; ++i) {
      if (vector[i].width == 0) continue;
      controls[i] = static_cast<std::uint8_t>(byte_in_window(vector, i));
      controls[width_ + i] = static_cast<std::uint8_t>(1U << vector[i].shift());
      controls[2 * width_ + i] = static_cast<std::uint8_t>(1U << vector[i].position);
    }
    return Extraction::bits;
  }

  /// Plans the fields that one window per run reaches, and removes them from `vector`. Each field's bytes go
  /// to a 16-bit lane, where a multiplication moves it to its place in the upper byte.
  Extraction take_fields(BitFields vector) {
    std::uint8_t* controls = new_piece(vector, 5);
    for (std::size_t i = 0; i < width_; ++i) {
      BitField& field = vector[i];
      const bool crosses = field.last_byte() != field.first_byte();
      const std::uint32_t byte = byte_in_window(vector, i);
      if (field.width == 0 || byte + (crosses ? 1 : 0) >= run_length) continue;
      std::uint8_t* shuffle = controls + i % 2 * width_ + i / 2 * 2;
      shuffle[0] = static_cast<std::uint8_t>(byte);
      shuffle[1] = crosses ? static_cast<std::uint8_t>(byte + 1) : no_byte;
      const auto multiplier = static_cast<std::uint16_t>(1U << (8 + field.position - field.shift()));
      std::memcpy(shuffle + 2 * width_, &multiplier, sizeof multiplier);
      controls[4 * width_ + i] = static_cast<std::uint8_t>(field.ones() << field.position);
      field.width = 0;
    }
    return Extraction::fields;
  }

  CodeUnpacker& out_;
  std::size_t width_;
  std::size_t runs_;
  std::vector<BitField> low_;
  std::vector<BitField> high_;
};

CodeUnpacker::CodeUnpacker(std::size_t block_bytes, std::size_t pitch, Isa isa, const ByteMap& map)
    : kernels_(&kernels<CodeKernels>(isa)),
      width_(vector_bytes_of(isa)),
      block_bytes_(block_bytes),
      pitch_(pitch),
      period_blocks_(blocks_per_period(block_bytes, pitch, width_)),
      map_(map) {}

CodeUnpacker CodeUnpacker::of_elements(const BlockLayout& layout, Isa isa, const ByteMap& map) {
  CodeUnpacker unpacker(layout.block_bytes, layout.elements, isa, map);
  Planner planner(unpacker);
  planner.place(layout.element, 0, layout.elements);
  planner.add_steps();
  return unpacker;
}

CodeUnpacker CodeUnpacker::of_sub_blocks(const BlockLayout& layout, Isa isa) {
  const SubBlocks& sub = *layout.sub;
  // Padding keeps a run within one block, whose neighbour's scales are too far away for the same load.
  const std::size_t pitch = round_up(std::size_t{sub.count} * (sub.min ? 2 : 1), run_length);
  CodeUnpacker unpacker(layout.block_bytes, pitch, isa, {});
  Planner planner(unpacker);
  planner.place(sub.scale, 0, sub.count);
  if (sub.min) planner.place(*sub.min, sub.count, sub.count);
  planner.add_steps();
  return unpacker;
}

std::size_t CodeUnpacker::output_bytes(std::size_t count) const {
  return round_up(count, period_blocks_) * pitch_ + width_;
}

void CodeUnpacker::unpack(const std::byte* blocks, std::size_t count, std::uint8_t* codes) const {
  const CodePlan plan{.steps = steps_.data(),
                      .step_count = steps_.size(),
                      .pieces = pieces_.data(),
                      .controls = controls_.data(),
                      .period_bytes = period_blocks_ * block_bytes_,
                      .period_codes = period_blocks_ * pitch_,
                      .map = map_};
  const std::size_t periods = count / period_blocks_;
  if (periods > 0) kernels_->unpack(plan, blocks, periods, codes);

  const std::size_t rest = count % period_blocks_ * block_bytes_;
  if (rest == 0) return;
  std::array<std::byte, max_shared_period_bytes> padded;
  std::memcpy(padded.data(), blocks + periods * plan.period_bytes, rest);
  std::memset(padded.data() + rest, 0, plan.period_bytes - rest);
  kernels_->unpack(plan, padded.data(), 1, codes + periods * plan.period_codes);
}

}  // namespace llmcore::cpu
