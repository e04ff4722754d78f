#include "cpu/tiles/strip_plan.hpp"

#include <algorithm>
#include <optional>
#include <span>

#include "base/arithmetic.hpp"

namespace llmcore::cpu {
namespace {

constexpr std::uint32_t each_byte = 0x01010101;

constexpr std::uint32_t ones(std::uint32_t count) {
  return static_cast<std::uint32_t>((std::uint64_t{1} << count) - 1);
}

/// Some consecutive bits of a stored row, and where they belong in a number or a quad.
struct BitField {
  std::uint32_t address;
  std::uint32_t width;
  std::uint32_t position;

  std::uint32_t first_byte() const { return address / 8; }
  std::uint32_t last_byte() const { return (address + width - 1) / 8; }
  bool operator==(const BitField&) const = default;
};
using BitFields = std::vector<BitField>;

/// Adds bits `from` to `from + width` of a code, which belong at `position`.
void add_code_bits(BitFields& fields, const Code& code, std::uint32_t block_address, std::uint32_t item,
                   std::uint32_t from, std::uint32_t width, std::uint32_t position) {
  const auto add = [&](const Plane& plane, std::uint32_t lowest) {
    const std::uint32_t begin = std::max(from, lowest);
    const std::uint32_t end = std::min(from + width, lowest + plane.bits);
    if (begin < end)
      fields.push_back(
          {block_address + plane.address(item) + begin - lowest, end - begin, position + begin - from});
  };
  add(code.low, 0);
  if (code.high) add(*code.high, code.low.bits);
}

/// The same bits, `distance` places higher. Those that leave the word are dropped.
Bits shifted(Bits bits, int distance) {
  const int left = static_cast<int>(bits.left) - static_cast<int>(bits.right) + distance;
  return {bits.offset, static_cast<std::uint32_t>(std::max(-left, 0)),
          static_cast<std::uint32_t>(std::max(left, 0)),
          distance >= 0 ? bits.mask << distance : bits.mask >> -distance};
}

void merge(std::vector<Bits>& moves, const Bits& move) {
  if (move.mask == 0) return;
  for (Bits& other : moves) {
    if (other.offset != move.offset || other.right != move.right || other.left != move.left) continue;
    other.mask |= move.mask;
    return;
  }
  moves.push_back(move);
}

class StripPlanner {
 public:
  /// In place, assembled words follow those of the windows, so all of these must be known.
  StripPlanner(const BlockLayout& layout, const TileFormat& format, Placement placement,
               std::size_t word_bytes, std::vector<std::uint32_t> windows = {})
      : layout_(layout),
        format_(format),
        packs_(placement == Placement::prepared),
        word_bytes_(static_cast<std::uint32_t>(word_bytes)),
        first_word_(4 * static_cast<std::uint32_t>(windows.size())),
        plan_{.windows = std::move(windows)} {}

  StripPlan plan(std::size_t first, std::size_t slices) && {
    // Scales are read first, and memory is fastest in order.
    plan_groups(first, slices);
    for (std::size_t slice = 0; slice < slices; ++slice) {
      for (std::size_t plane = 0; plane < (format_.high_bits > 0 ? 2 : 1); ++plane) {
        for (std::size_t quad = slice * slice_quads; quad < (slice + 1) * slice_quads; ++quad)
          (plane == 0 ? plan_.strip.low : plan_.strip.high)[quad] =
              plan_quad(first + quad * quad_columns, plane);
      }
    }
    plan_.strip.is_packed = packs_ && !shares_quads_;
    for (std::size_t i = 0; i < word_moves_.size(); ++i) {
      plan_.words[i].moves = static_cast<std::uint32_t>(word_moves_[i].size());
      plan_.moves.insert(plan_.moves.end(), word_moves_[i].begin(), word_moves_[i].end());
    }
    return std::move(plan_);
  }

 private:
  struct Location {
    std::uint32_t block_address;
    std::uint32_t group;
    std::uint32_t element;
    /// In the block, counting this one.
    std::size_t columns_left;
  };

  /// A word that is being filled, and how many of its bits, or of each byte's, are taken.
  struct OpenWord {
    std::size_t index = 0;
    std::uint32_t used = 32;
  };

  /// What was planned last in some role. The next is often the same, as a block's scale is.
  template <class Place>
  struct Latest {
    BitFields fields{};
    Place place{};
  };

  /// Padding repeats its group's last element, so that it is finite whenever the group's weights are.
  Location locate(std::size_t column) const {
    const std::size_t length = layout_.group_elements();
    const std::size_t padded = round_up(length, least_group_columns);
    const std::size_t group = column / padded % layout_.groups();
    return {static_cast<std::uint32_t>(column / padded / layout_.groups() * layout_.block_bytes * 8),
            static_cast<std::uint32_t>(group),
            static_cast<std::uint32_t>(group * length + std::min(column % padded, length - 1)),
            (layout_.groups() - group) * padded - column % padded};
  }

  void plan_groups(std::size_t first, std::size_t slices) {
    const Code* scale_code = layout_.sub ? &layout_.sub->scale : nullptr;
    const Code* min_code = layout_.sub && layout_.sub->min ? &*layout_.sub->min : nullptr;
    const std::size_t groups =
        format_.group_columns == 0 ? 0 : slices * slice_columns / format_.group_columns;
    for (std::size_t group = 0; group < groups; ++group) {
      const Location at = locate(first + group * format_.group_columns);
      plan_.strip.scales[group] = plan_term(layout_.scale, scale_code, at, scale_);
      plan_.strip.minimums[group] = plan_term(layout_.min, min_code, at, minimum_);
    }
  }

  TermPlace plan_term(const std::optional<Field>& field, const Code* code, const Location& at,
                      Latest<NumberPlace> (&latest)[2]) {
    TermPlace term{.block_groups = static_cast<std::uint32_t>(at.columns_left / format_.group_columns)};
    if (field) {
      const BitFields fields{{at.block_address + 8 * field->byte_offset,
                              field->number.is_integer()
                                  ? field->number.bits()
                                  : 8 * static_cast<std::uint32_t>(field->number.bytes()),
                              0}};
      term.block = plan_number(fields, latest[0]);
    }
    if (code) {
      BitFields fields;
      add_code_bits(fields, *code, at.block_address, at.group, 0, 8, 0);
      term.group = plan_number(fields, latest[1]);
    }
    return term;
  }

  /// Prepared numbers follow each other without a gap, even across the end of a word.
  NumberPlace plan_number(const BitFields& fields, Latest<NumberPlace>& latest) {
    if (fields == latest.fields) return latest.place;
    const std::vector<Bits> moves = moves_of(fields);
    NumberPlace place{moves[0], moves.size() > 1 ? moves[1] : Bits{}};
    if (packs_) {
      const std::uint32_t width = fields.back().position + fields.back().width;
      if (numbers_.used == 32) numbers_ = add_word();
      const std::uint32_t fitting = std::min(width, 32 - numbers_.used);
      place = {{offset_of(numbers_), numbers_.used, 0, ones(fitting)}};
      fill(numbers_, moves, static_cast<int>(numbers_.used), fitting);
      if (fitting < width) {
        numbers_ = add_word();
        place.second = {offset_of(numbers_), 0, fitting, ones(width) - ones(fitting)};
        fill(numbers_, moves, -static_cast<int>(fitting), width - fitting);
      }
    }
    latest = {fields, place};
    return place;
  }

  QuadPlace plan_quad(std::size_t first_column, std::size_t plane) {
    const std::uint32_t from = plane == 0 ? 0 : format_.low_bits;
    const std::uint32_t width = plane == 0 ? format_.low_bits : format_.high_bits;
    BitFields fields;
    for (std::uint32_t i = 0; i < quad_columns; ++i) {
      const Location at = locate(first_column + i);
      add_code_bits(fields, layout_.element, at.block_address, at.element, from, width, 8 * i);
    }
    Latest<QuadPlace>& latest = quads_[plane];
    if (fields == latest.fields) {
      shares_quads_ = true;
      return latest.place;
    }
    // Kernels flip the sign of a whole byte themselves.
    const NumberLayout& number = layout_.element.number;
    const bool flips =
        number.is_integer() && number.is_signed() && number.bits() < 8 && layout_.codebook.empty();
    const std::uint32_t flip = flips ? 1U << (number.bits() - 1) : 0;
    latest = {fields, place_quad(fields, width, flip >> from & ones(width), codes_[plane])};
    return latest.place;
  }

  QuadPlace place_quad(const BitFields& fields, std::uint32_t width, std::uint32_t flip, OpenWord& word) {
    const auto [lowest, highest] =
        std::minmax_element(fields.begin(), fields.end(),
                            [](const BitField& a, const BitField& b) { return a.address < b.address; });
    const bool together = highest->last_byte() - lowest->first_byte() < 4;
    const std::vector<Bits> moves =
        moves_of(fields, together ? std::optional(word_with(lowest->first_byte(), highest->last_byte()))
                                  : std::nullopt);
    if (!packs_ && flip == 0 && moves[0].left == 0 && moves[0].mask == ones(width) * each_byte)
      return {moves[0].offset, moves[0].right};
    if (word.used + width > 8) word = add_word();
    const QuadPlace place{offset_of(word), word.used};
    plan_.words[word.index].flip |= flip * each_byte << word.used;
    fill(word, moves, static_cast<int>(word.used), width);
    return place;
  }

  /// A word of a window, and the stored byte that it starts with.
  struct StoredWord {
    std::uint32_t offset;
    std::uint32_t first_byte;
  };

  StoredWord word_with(std::uint32_t first_byte, std::uint32_t last_byte) {
    std::vector<std::uint32_t>& windows = plan_.windows;
    const auto holds = [&](std::uint32_t start) {
      return start <= first_byte && last_byte < start + window_bytes &&
             (first_byte - start) / 4 == (last_byte - start) / 4;
    };
    const auto index =
        static_cast<std::uint32_t>(std::find_if(windows.begin(), windows.end(), holds) - windows.begin());
    if (index == windows.size()) windows.push_back(first_byte);
    const std::uint32_t word = (first_byte - windows[index]) / 4;
    return {(4 * index + word) * word_bytes_, windows[index] + 4 * word};
  }

  std::vector<Bits> moves_of(const BitFields& fields, std::optional<StoredWord> common = std::nullopt) {
    std::vector<Bits> moves;
    for (const BitField& field : fields) {
      const StoredWord word = common ? *common : word_with(field.first_byte(), field.last_byte());
      const Bits lowered{word.offset, field.address - 8 * word.first_byte, 0, ones(field.width)};
      merge(moves, shifted(lowered, static_cast<int>(field.position)));
    }
    return moves;
  }

  OpenWord add_word() {
    plan_.words.emplace_back();
    word_moves_.emplace_back();
    return {word_moves_.size() - 1, 0};
  }

  std::uint32_t offset_of(const OpenWord& word) const {
    return (first_word_ + static_cast<std::uint32_t>(word.index)) * word_bytes_;
  }

  void fill(OpenWord& word, std::span<const Bits> moves, int distance, std::uint32_t width) {
    for (const Bits& move : moves) merge(word_moves_[word.index], shifted(move, distance));
    word.used += width;
  }

  const BlockLayout& layout_;
  const TileFormat& format_;
  bool packs_;
  bool shares_quads_ = false;
  std::uint32_t word_bytes_;
  std::uint32_t first_word_;
  StripPlan plan_;
  std::vector<std::vector<Bits>> word_moves_;
  OpenWord numbers_;
  OpenWord codes_[2];
  Latest<NumberPlace> scale_[2];
  Latest<NumberPlace> minimum_[2];
  Latest<QuadPlace> quads_[2];
};

}  // namespace

StripPlan plan_strip(const BlockLayout& layout, const TileFormat& format, std::size_t first,
                     std::size_t slices, Placement placement, std::size_t word_bytes) {
  StripPlan plan = StripPlanner(layout, format, placement, word_bytes).plan(first, slices);
  if (placement == Placement::prepared || plan.words.empty()) return plan;
  return StripPlanner(layout, format, placement, word_bytes, std::move(plan.windows)).plan(first, slices);
}

StripPlan plan_plain_strip(std::size_t number_bytes, std::size_t slices, Placement placement,
                           std::size_t word_bytes) {
  StripPlan plan;
  for (std::uint32_t word = 0; word < slices * slice_columns * number_bytes / 4; ++word) {
    if (word % 4 == 0) plan.windows.push_back(4 * word);
    if (placement == Placement::in_place) continue;
    plan.words.push_back({.moves = 1});
    plan.moves.push_back({.offset = word * static_cast<std::uint32_t>(word_bytes), .mask = ones(32)});
  }
  return plan;
}

}  // namespace llmcore::cpu
