#include <vector>

#include "base/error.hpp"
#include "llmcore/quant/format.hpp"
#include "llmcore/quant/layouts.hpp"
#include "quant/grid_formats.hpp"

namespace llmcore {
namespace {

template <typename Description>
struct Entry {
  std::string_view name;
  std::optional<std::uint32_t> ggml_id;
  Description description;
};

constexpr Entry<NumberLayout> floats[] = {
    {"f32", 0, numbers::f32},
    {"f16", 1, numbers::f16},
    {"bf16", 30, numbers::bf16},
};

constexpr Entry<const BlockLayout*> block_layouts[] = {
    {"q4_0", 2, &layouts::q4_0},      {"q4_1", 3, &layouts::q4_1},      {"q5_0", 6, &layouts::q5_0},
    {"q5_1", 7, &layouts::q5_1},      {"q8_0", 8, &layouts::q8_0},      {"q8_1", 9, &layouts::q8_1},
    {"q1_0", 41, &layouts::q1_0},     {"q2_0", 42, &layouts::q2_0},     {"q2_K", 10, &layouts::q2_K},
    {"q3_K", 11, &layouts::q3_K},     {"q4_K", 12, &layouts::q4_K},     {"q5_K", 13, &layouts::q5_K},
    {"q6_K", 14, &layouts::q6_K},     {"q8_K", 15, &layouts::q8_K},     {"tq2_0", 35, &layouts::tq2_0},
    {"iq4_nl", 20, &layouts::iq4_nl}, {"iq4_xs", 23, &layouts::iq4_xs}, {"mxfp4", 39, &layouts::mxfp4},
    {"nvfp4", 40, &layouts::nvfp4},   {"mxfp8", {}, &layouts::mxfp8},   {"nf4", {}, &layouts::nf4},
};

constexpr Entry<const GridFormat*> grid_formats[] = {
    {"tq1_0", 34, &grids::tq1_0},     {"iq1_s", 19, &grids::iq1_s},   {"iq1_m", 29, &grids::iq1_m},
    {"iq2_xxs", 16, &grids::iq2_xxs}, {"iq2_xs", 17, &grids::iq2_xs}, {"iq2_s", 22, &grids::iq2_s},
    {"iq3_xxs", 18, &grids::iq3_xxs}, {"iq3_s", 21, &grids::iq3_s},
};

constexpr Entry<RowScaledLayout> row_scaled[] = {
    {"q8_2f", {}, layouts::q8_2f},
    {"q8_row", {}, layouts::q8_row},
    {"q8_row_f32", {}, layouts::q8_row_f32},
};

constexpr Entry<NumberLayout> other_numbers[] = {
    {"f8_e4m3", 43, numbers::e4m3},
    {"f8_e5m2", {}, numbers::e5m2},
    {"f64", 28, numbers::f64},
    {"i8", 24, numbers::signed_integer(8)},
    {"i16", 25, numbers::signed_integer(16)},
    {"i32", 26, numbers::signed_integer(32)},
    {"i64", 27, numbers::signed_integer(64)},
};

std::vector<NamedFormat> list_formats() {
  std::vector<NamedFormat> list;
  for (const auto& [name, id, number] : floats) list.push_back({name, id, number});
  for (const auto& [name, id, layout] : block_layouts)
    list.push_back({name, id, {*layout, std::string(name)}});
  for (const auto& [name, id, grid] : grid_formats) list.push_back({name, id, grid->decoder});
  for (const auto& [name, id, layout] : row_scaled) list.push_back({name, id, layout});
  for (const auto& [name, id, number] : other_numbers) list.push_back({name, id, number});
  return list;
}

}  // namespace

std::span<const NamedFormat> named_formats() {
  // Never destroyed, so that a host's static destructors and detached threads may still use it.
  static const auto& list = *new std::vector<NamedFormat>(list_formats());
  return list;
}

std::string_view Format::name() const {
  if (blocks_ && !blocks_->name.empty()) return blocks_->name;
  for (const NamedFormat& named : named_formats()) {
    if (named.format == *this) return named.name;
  }
  return "custom";
}

Result<Format> Format::from_name(std::string_view name) {
  return guarded("", [&] {
    std::vector<std::string_view> names;
    for (const NamedFormat& named : named_formats()) {
      if (equal_ignoring_case(named.name, name)) return named.format;
      names.push_back(named.name);
    }
    fail(ErrorCode::not_found, "unknown format {}; the formats are {}", quoted(name), joined(names));
  });
}

Result<Format> Format::from_ggml_id(std::uint32_t ggml_id) {
  return guarded("", [&] {
    for (const NamedFormat& named : named_formats()) {
      if (named.ggml_id == ggml_id) return named.format;
    }
    fail(ErrorCode::unsupported, "unknown ggml type {}", ggml_id);
  });
}

}  // namespace llmcore
