#pragma once

// Runs emitted decoders on a GPU API and compares them with the walker.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <string>
#include <vector>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "gpu/api.hpp"
#include "llmcore/quant/layouts.hpp"
#include "llmcore/quant/shader_source.hpp"
#include "llmcore/quant/walker.hpp"
#include "support/random_layout.hpp"
#include "support/random_matrix.hpp"

namespace llmcore::test {

/// Every named layout; one for each number that a scale may be, the scale crossing a word; float elements;
/// and random ones.
inline std::vector<Format> formats_to_emit(std::uint32_t longest_random = BlockLayout::max_elements) {
  std::vector<Format> formats;
  for (const NamedFormat& named : named_formats()) {
    if (named.format.layout()) formats.push_back(named.format);
  }
  for (const NumberLayout& number : {numbers::f32, numbers::f16, numbers::bf16, numbers::e4m3, numbers::e8m0,
                                     numbers::e8m0_half, numbers::ue4m3_half, numbers::signed_integer(5)}) {
    const Code code{numbers::signed_integer(3), 0, Plane{3, 6, {{{2, 3}}}}};
    formats.emplace_back(
        BlockLayout{.elements = 2, .block_bytes = 7, .element = code, .scale = Field{number, 3}});
  }
  for (const NumberLayout& number : {numbers::e5m2, numbers::e4m3_fnuz, numbers::e5m2_fnuz, numbers::e8m0}) {
    BlockLayout layout = layouts::mxfp8;
    layout.element.number = number;
    layout.scale->number = numbers::ue4m3_half;
    formats.emplace_back(layout);
  }
  const std::size_t count = formats.size() + 40;
  for (std::uint64_t seed = 0; formats.size() < count; ++seed) {
    if (const BlockLayout layout = random_layout(seed); layout.elements <= longest_random) {
      formats.emplace_back(layout);
    }
  }
  return formats;
}

/// Whether decoding element `index` meets a subnormal F32, which a GPU may take for zero.
inline bool meets_subnormal(const BlockLayout& layout, const std::byte* block, std::uint32_t index) {
  const std::uint32_t group = index / layout.group_elements();
  const float scale = group_scale(layout, block, group);
  const float element = element_value(layout, read_code(layout.element, block, index));
  const float scaled = element * scale;
  std::vector<float> steps{element, scale, scaled};
  if (layout.scale) steps.push_back(detail::read_field(*layout.scale, block));
  const auto add_code = [&](const Code& code) {
    steps.push_back(detail::code_value(code, read_code(code, block, group)));
  };
  if (layout.sub) add_code(layout.sub->scale);
  if (layout.sub && layout.sub->min) add_code(*layout.sub->min);
  if (layout.min) {
    const float offset = group_offset(layout, block, group);
    steps.insert(steps.end(), {detail::read_field(*layout.min, block), offset, scaled + offset});
  }
  return std::any_of(steps.begin(), steps.end(), [](float x) { return std::fpclassify(x) == FP_SUBNORMAL; });
}

/// Runs a shader whose group `g` decodes block `g` of binding 1 into binding 2.
inline std::vector<float> decode_on(gpu::Api& api, const gpu::Pipeline& pipeline,
                                    const StoredMatrix& stored) {
  std::vector<float> values(stored.rows * stored.columns);
  // A shader may load a whole word past the last block.
  const std::size_t input_bytes = round_up(stored.bytes.size(), 4) + 4;
  const auto input = api.allocate(input_bytes, gpu::MemoryKind::upload);
  const auto output = api.allocate(4 * values.size(), gpu::MemoryKind::download);
  std::memcpy(input->mapped(), stored.bytes.data(), stored.bytes.size());
  const gpu::Extent bindings[] = {{input.get(), 0, input_bytes}, {output.get(), 0, 4 * values.size()}};
  const std::uint32_t unused[1] = {};
  const auto commands = api.make_commands();
  commands->begin();
  commands->dispatch(
      {&pipeline, bindings, std::as_bytes(std::span(unused)), {static_cast<std::uint32_t>(stored.rows), 1}});
  commands->submit();
  commands->wait();
  std::memcpy(values.data(), output->mapped(), 4 * values.size());
  return values;
}

/// Decodes blocks with ordinary scales, and blocks of random bits, whose scales may be anything. The shader
/// for format `i` is asked for by that number, which is also its constant 1.
inline void expect_walkers_bits(gpu::Api& api, const std::vector<Format>& formats,
                                bool may_flush_subnormals) {
  for (std::uint32_t i = 0; i < formats.size(); ++i) {
    const BlockLayout& layout = *formats[i].layout();
    const std::uint32_t constants[] = {1, i};
    const auto pipeline = api.compile(std::to_string(i), constants);
    const std::size_t blocks = std::max<std::size_t>(16, 4096 / layout.elements);
    for (const StoredMatrix& stored : {random_matrix(formats[i], blocks, layout.elements, i),
                                       random_bits_matrix(formats[i], blocks, layout.elements, i)}) {
      const std::vector<float> expected = reference_values(stored.view());
      std::vector<float> actual = decode_on(api, *pipeline, stored);
      for (std::size_t at = 0; may_flush_subnormals && at < actual.size(); ++at) {
        const std::byte* block = &stored.bytes[at / layout.elements * layout.block_bytes];
        if (meets_subnormal(layout, block, at % layout.elements)) actual[at] = expected[at];
      }
      const std::ptrdiff_t at = first_difference(actual, expected);
      EXPECT_EQ(at, -1) << formatted("format {} ({}): {} instead of {}", i, formats[i].name(), actual[at],
                                     expected[at]);
    }
  }
}

}  // namespace llmcore::test
