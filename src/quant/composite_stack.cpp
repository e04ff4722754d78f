#include "quant/composite_stack.hpp"

#include <algorithm>
#include <cstring>
#include <tuple>

#include "base/error.hpp"

namespace llmcore {
namespace {

void require_alike(bool alike, std::string_view what) {
  if (!alike) fail(ErrorCode::unsupported, "they cannot be stacked, since their {} differ", what);
}

bool have_same_bytes(std::span<const std::byte> a, std::span<const std::byte> b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end());
}

bool stored_alike(const CompositePart& a, const CompositePart& b) {
  const auto form = [](const CompositePart& p) {
    return std::tuple(p.bytes.size(), p.number, p.bias, p.tile_rows, p.tile_columns, p.streams,
                      p.stream_stride, p.word_stride, p.crosses_words, p.order, p.word_addend, p.item_addend);
  };
  return form(a) == form(b) && have_same_bytes(a.codebook, b.codebook);
}

}  // namespace

CompositeStack::CompositeStack(std::span<const CompositeView> views) {
  std::vector<CompositePart> codes, scales, offsets;
  for (CompositeView view : views) {
    if (view.outer_scales) join_scales(view);
    if (codes.empty()) view_ = view;
    const auto form = [](const CompositeView& v) {
      return std::tuple(v.rows, v.columns, v.zeros.has_value(), v.minimums.has_value(), v.factors.size(),
                        v.group_of_column.has_value());
    };
    require_alike(view.matrices == 1 && !view.outer_scales && form(view) == form(view_), "parts");
    require_alike(
        !view.group_of_column || have_same_bytes(view.group_of_column->bytes, view_.group_of_column->bytes),
        "group indices");
    codes.push_back(view.codes);
    scales.push_back(view.scales);
    if (const auto& part = view.zeros ? view.zeros : view.minimums) offsets.push_back(*part);
    factors_.insert(factors_.end(), view.factors.begin(), view.factors.end());
  }
  view_.rows *= views.size();
  view_.matrices = views.size();
  view_.codes = stacked(codes);
  view_.scales = stacked(scales);
  if (!offsets.empty()) (view_.zeros ? view_.zeros : view_.minimums) = stacked(offsets);
  view_.factors = factors_;
}

/// Each matrix has an addend of its own, so nested scales become plain ones.
void CompositeStack::join_scales(CompositeView& view) {
  const std::size_t tile = view.scales.tile_columns;
  const auto is_flat = [&](const CompositePart& part) {
    return part.streams == CompositePart::Streams::flat && part.tile_columns % tile == 0;
  };
  if (!is_flat(view.scales) || !is_flat(*view.outer_scales) || view.rows * view.columns == 0) return;
  const std::size_t count = (view.rows * view.columns - 1) / tile + 1;
  std::vector<std::byte>& bytes = memory_.emplace_back(count * sizeof(float));
  for (std::size_t i = 0; i < count; ++i) {
    const float scale = detail::composite_scale(view, i * tile / view.columns, i * tile % view.columns);
    std::memcpy(&bytes[i * sizeof scale], &scale, sizeof scale);
  }
  view.scales = {
      .bytes = bytes, .number = numbers::f32, .tile_columns = tile, .streams = view.scales.streams};
  view.outer_scales.reset();
}

CompositePart CompositeStack::stacked(std::span<const CompositePart> parts) {
  CompositePart whole = parts.front();
  std::vector<std::byte>& bytes = memory_.emplace_back();
  bytes.reserve(parts.size() * whole.bytes.size());
  for (const CompositePart& part : parts) {
    require_alike(stored_alike(part, whole), "types");
    bytes.insert(bytes.end(), part.bytes.begin(), part.bytes.end());
  }
  whole.matrix_stride = whole.bytes.size();
  whole.bytes = bytes;
  return whole;
}

}  // namespace llmcore
