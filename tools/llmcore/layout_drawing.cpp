#include "layout_drawing.hpp"

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/text.hpp"
#include "llmcore/quant/block_parts.hpp"
#include "support/table.hpp"

namespace llmcore::cli {
namespace {

using Role = BlockPart::Role;

constexpr std::size_t most_map_rows = 256;

std::string symbol_of(const BlockPart& part) {
  constexpr std::string_view symbols[] = {"q", "d", "m", "s", "t", "sums"};
  return formatted("{}{}", symbols[static_cast<std::size_t>(part.role)], part.shift > 0 ? "h" : "");
}

bool is_code(const BlockPart& part) {
  return part.role == Role::element || part.role == Role::sub_scale || part.role == Role::sub_min;
}

std::string less_bias(const std::string& term, std::int32_t bias) {
  return bias == 0 ? term : formatted("({} {} {})", term, bias > 0 ? '-' : '+', std::abs(bias));
}

std::string times(std::int32_t factor, const std::string& term) {
  return factor == 1 ? term : formatted("{} * {}", factor, term);
}

std::string formula(const BlockLayout& layout) {
  std::vector<std::string> factors{layout.codebook.empty()
                                       ? less_bias(times(layout.multiplier, "q[i]"), layout.element.bias)
                                       : "codebook[q[i]]"};
  if (layout.scale) factors.emplace_back("d");
  if (layout.sub) factors.push_back(less_bias("s[k]", layout.sub->scale.bias));
  std::string text = formatted("value[i] = {}", joined(factors, " * "));
  if (layout.min) {
    text += formatted(" {} {}", layout.min_multiplier > 0 ? '+' : '-',
                      times(std::abs(layout.min_multiplier), "m"));
    if (layout.sub && layout.sub->min) text += formatted(" * {}", less_bias("t[k]", layout.sub->min->bias));
  }
  if (layout.sub) text += formatted(", where k = i / {}", layout.group_elements());
  return text;
}

void add_codebook(const Codebook& codebook, std::vector<std::string>& lines) {
  constexpr std::size_t width = 90;
  if (!codebook.empty()) lines.emplace_back("codebook =");
  for (const float value : codebook) {
    if (lines.back().size() > width) lines.emplace_back("          ");
    lines.back() += formatted(" {}", value);
  }
}

std::string place_of(const BlockPart& part) {
  if (!is_code(part)) return formatted("at byte {}", part.plane.base_bits / 8);
  std::string text = formatted("from bit {}, radix:stride", part.plane.base_bits);
  for (const Digit& digit : part.plane.digits) {
    if (digit.radix > 1) text += formatted(" {}:{}", digit.radix, digit.stride_bits);
  }
  return part.items > 1 ? text : formatted("at bit {}", part.plane.base_bits);
}

std::vector<std::string> parts_table(const std::vector<BlockPart>& parts) {
  Table table({{"symbol"}, {"part"}, {"number"}, {"count", Align::right}, {"bits", Align::right}, {"place"}});
  for (const BlockPart& part : parts) {
    table.add({symbol_of(part), std::string(part.name), number_name(part.number), std::to_string(part.items),
               std::to_string(part.plane.bits), place_of(part)});
  }
  return table.lines();
}

/// The item that a bit belongs to.
struct Owner {
  static constexpr std::int32_t nobody = -1;
  static constexpr std::int32_t several = -2;

  std::int32_t part = nobody;
  std::int32_t item = 0;

  bool operator==(const Owner&) const = default;
};
using Byte = std::array<Owner, 8>;

std::vector<Byte> owners_of(const std::vector<BlockPart>& parts, std::size_t block_bytes) {
  std::vector<Byte> bytes(block_bytes);
  for (std::size_t index = 0; index < parts.size(); ++index) {
    const BlockPart& part = parts[index];
    for (std::uint32_t item = 0; item < part.items; ++item) {
      const Owner owner{static_cast<std::int32_t>(index),
                        is_code(part) ? static_cast<std::int32_t>(item) : 0};
      for (std::uint32_t i = 0, bit = part.plane.address(item); i < part.plane.bits; ++i, ++bit) {
        Owner& slot = bytes[bit / 8][bit % 8];
        slot = slot.part == Owner::nobody ? owner : Owner{Owner::several};
      }
    }
  }
  return bytes;
}

/// Bytes that are divided alike, and in which each bit's item number moves in even steps.
struct Run {
  std::size_t first = 0;
  std::size_t count = 1;
  std::array<std::int32_t, 8> steps{};
};

bool continues(const Run& run, const Byte& first, const Byte& next) {
  for (std::size_t bit = 0; bit < 8; ++bit) {
    const Owner expected{first[bit].part,
                         first[bit].item + static_cast<std::int32_t>(run.count) * run.steps[bit]};
    if (next[bit] != expected) return false;
    if (bit > 0 && (first[bit] == first[bit - 1]) != (next[bit] == next[bit - 1])) return false;
  }
  return true;
}

Run run_from(const std::vector<Byte>& bytes, std::size_t first) {
  Run run{first};
  for (std::size_t bit = 0; bit < 8 && first + 1 < bytes.size(); ++bit) {
    run.steps[bit] = bytes[first + 1][bit].item - bytes[first][bit].item;
  }
  while (first + run.count < bytes.size() && continues(run, bytes[first], bytes[first + run.count]))
    ++run.count;
  if (run.count == 1) run.steps = {};
  return run;
}

std::string label_of(const std::vector<BlockPart>& parts, Owner owner, std::int32_t step) {
  if (owner.part < 0) return owner.part == Owner::nobody ? "unused" : "shared";
  const BlockPart& part = parts[owner.part];
  if (!is_code(part)) return formatted("{} ({})", symbol_of(part), number_name(part.number));
  std::string index = owner.item != 0 || step == 0 ? std::to_string(owner.item) : "";
  if (step != 0) {
    index += step < 0 ? "-" : index.empty() ? "" : "+";
    index += std::abs(step) == 1 ? "j" : formatted("{}j", std::abs(step));
  }
  return formatted("{}[{}]", symbol_of(part), index);
}

struct Cell {
  std::string label{};
  std::size_t bits = 1;
};

struct MapRow {
  std::string heading{};
  /// The highest bits first.
  std::vector<Cell> cells{};
};

MapRow row_of(const std::vector<BlockPart>& parts, const Byte& byte, const Run& run) {
  MapRow row{run.count == 1 ? std::to_string(run.first)
                            : formatted("{}-{}", run.first, run.first + run.count - 1)};
  for (std::size_t bit = 8; bit-- > 0;) {
    if (bit < 7 && byte[bit] == byte[bit + 1]) {
      ++row.cells.back().bits;
    } else {
      row.cells.push_back({label_of(parts, byte[bit], run.steps[bit])});
    }
  }
  return row;
}

void add_map(const std::vector<BlockPart>& parts, std::size_t block_bytes, std::vector<std::string>& lines) {
  const std::vector<Byte> bytes = owners_of(parts, block_bytes);
  std::vector<MapRow> rows;
  std::size_t next = 0;
  std::size_t bit_width = 6;
  std::size_t heading_width = 5;
  while (next < bytes.size() && rows.size() < most_map_rows) {
    const Run run = run_from(bytes, next);
    const MapRow& row = rows.emplace_back(row_of(parts, bytes[next], run));
    for (const Cell& cell : row.cells) bit_width = std::max(bit_width, cell.label.size() / cell.bits + 1);
    heading_width = std::max(heading_width, row.heading.size());
    next += run.count;
  }

  lines.push_back(formatted("{:>{}} ", "bytes", heading_width));
  for (int bit = 7; bit >= 0; --bit)
    lines.back() += formatted(" {:^{}}", formatted("bit {}", bit), bit_width - 1);
  lines.back().erase(lines.back().find_last_not_of(' ') + 1);
  for (const MapRow& row : rows) {
    lines.push_back(formatted("{:>{}} |", row.heading, heading_width));
    for (const Cell& cell : row.cells)
      lines.back() += formatted("{:^{}}|", cell.label, cell.bits * bit_width - 1);
  }
  if (next < bytes.size()) lines.push_back(formatted("and {} more bytes", bytes.size() - next));
}

}  // namespace

std::vector<std::string> draw_layout(const BlockLayout& layout) {
  const std::vector<BlockPart> parts = parts_of(layout);
  std::vector<std::string> lines{formula(layout)};
  add_codebook(layout.codebook, lines);
  lines.emplace_back();
  for (std::string& line : parts_table(parts)) lines.push_back(std::move(line));
  lines.emplace_back();
  add_map(parts, layout.block_bytes, lines);
  lines.emplace_back();
  lines.emplace_back(
      "j counts the bytes of a line from 0. A symbol ending in h holds the high bits of its code.");
  return lines;
}

}  // namespace llmcore::cli
