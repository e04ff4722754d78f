#include "encode/block_encoder.hpp"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <map>
#include <memory>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "cpu/simd/dispatch.hpp"

namespace llmcore::encoding {
namespace {

/// Index 0 is the level nearest to zero.
Ladder even_ladder(const Levels& levels) {
  const auto centre = static_cast<std::int32_t>(levels.nearest(0));
  return {.least = -centre,
          .most = static_cast<std::int32_t>(levels.size()) - 1 - centre,
          .base = levels[centre].value,
          .step = static_cast<float>(levels.spacing()),
          .base_bits = static_cast<std::int32_t>(levels[centre].bits),
          .bits_step = levels.size() > 1 ? static_cast<std::int32_t>(levels[1].bits - levels[0].bits) : 0};
}

Ladder floating_ladder(const NumberLayout& number) {
  const FieldValues values(number);
  const int bias = number.exponent_bias.value_or((1 << (number.exponent_bits - 1)) - 1);
  const auto most = static_cast<std::int32_t>(values.nearest(values.highest()).bits);
  const bool is_narrow = number.exponent_bits < 8;
  // A power of two has no zero, and starts here at F32's least normal value.
  const std::int32_t least = number.is_signed() ? -most : is_narrow ? 0 : bias - 126;
  return {.kind = Ladder::Kind::floating,
          .least = least,
          .most = most,
          .step = is_narrow ? std::ldexp(1.0F, 1 - bias - number.mantissa_bits) : 1,
          .mantissa_bits = number.mantissa_bits,
          .rebias = (127 - bias) * (1 << number.mantissa_bits),
          .least_normal = is_narrow ? std::ldexp(1.0F, 1 - bias) : 0,
          .sign_bit = number.is_signed() ? 1U << (number.bits() - 1) : 0};
}

Ladder ladder_of(const Code& code) {
  return code.number.is_integer() ? even_ladder(Levels::of_code(code)) : floating_ladder(code.number);
}

FactorPlan plan_of(const Factor& factor, const BlockLayout& layout) {
  const bool owns_coarse_field =
      factor.field && layout.groups() == 1 && factor.field->number.mantissa_bits < 10;
  const int steps = factor.code || owns_coarse_field ? 1 : 0;
  return {.field = factor.field ? ladder_of({factor.field->number}) : Ladder{},
          .code = factor.code ? ladder_of(*factor.code) : Ladder{},
          .reach = static_cast<float>(std::min<double>(factor.reach(), FLT_MAX)),
          .first_step = -steps,
          .last_step = steps};
}

/// The number of the part's first item, as `Deposit` counts.
std::uint32_t first_number(BlockPart::Role role, const BlockLayout& layout) {
  using Role = BlockPart::Role;
  if (role == Role::element) return 0;
  if (role == Role::sub_scale) return layout.elements;
  if (role == Role::sub_min) return layout.elements + layout.groups();
  return layout.elements + 2 * layout.groups() + (role == Role::min ? 1 : 0);
}

}  // namespace

BlockEncoder::BlockEncoder(const BlockLayout& layout, cpu::Isa isa)
    : layout_(layout),
      writer_(layout),
      exact_(layout),
      scale_(Factor::scale_of(layout)),
      min_(Factor::min_of(layout)),
      kernels_(cpu::kernels<SearchKernels>(isa)),
      plan_{.groups = layout.groups(),
            .group_elements = layout.group_elements(),
            .block_bytes = layout.block_bytes,
            .scale = plan_of(scale_, layout),
            .min = plan_of(min_, layout),
            .min_multiplier = layout.min ? static_cast<float>(layout.min_multiplier) : 0} {
  plan_elements();
  plan_attempts();
  plan_anchors();
  plan_words();
}

void BlockEncoder::plan_elements() {
  const Levels levels = Levels::of_elements(layout_, /*without_least_int8=*/true);
  if (layout_.codebook.empty() && layout_.element.number.is_integer()) {
    plan_.element = even_ladder(levels);
    plan_.gauge = plan_.element.step;
    plan_.origin = plan_.element.base / plan_.gauge;
    plan_.lowest = static_cast<float>(plan_.element.least);
    plan_.highest = static_cast<float>(plan_.element.most);
  } else {
    plan_.gauge = std::ldexp(1.0F, std::ilogb(std::max<double>(levels.largest_magnitude(), FLT_MIN)));
    plan_.lowest = static_cast<float>(levels.lowest() / plan_.gauge);
    plan_.highest = static_cast<float>(levels.highest() / plan_.gauge);
    plan_.spacing = static_cast<float>(levels.spacing() / plan_.gauge);
    plan_.element = layout_.codebook.empty() ? floating_ladder(layout_.element.number) : list_levels(levels);
  }
  // Chosen by the KL divergence of SmolLM2-135M. Without importances, a value's size is the only sign of how
  // much it matters. A minimum, or few levels, would let a strong emphasis cost too much squared error.
  plan_.weighted_emphasis = levels.size() > 2 ? 0.5F : 0;
  plan_.plain_emphasis = levels.size() >= 8 && !layout_.min ? 16 : plan_.weighted_emphasis;

  // With a scale of one 8-bit float, a fine search has nothing to gain.
  const Ladder& only = scale_.field ? plan_.scale.field : plan_.scale.code;
  plan_.few_scales = !layout_.min && !(scale_.field && scale_.code) && only.kind == Ladder::Kind::floating &&
                     only.mantissa_bits <= 3 && levels.size() >= 8 && levels.lowest() < 0 &&
                     std::abs(levels.lowest() + levels.highest()) < levels.highest() / 2;
  if (plan_.few_scales && only.mantissa_bits > 0) {
    plan_.scale.first_step = -2;
    plan_.scale.last_step = 6;
  }
}

Ladder BlockEncoder::list_levels(const Levels& levels) {
  const std::size_t length = std::max<std::size_t>(16, std::bit_ceil(levels.size()));
  tables_.assign(6 * length, INFINITY);
  float* const values = tables_.data();
  float* const bounds = values + 2 * length;
  float* const bits = bounds + 2 * length;
  for (std::size_t i = 0; i < levels.size(); ++i) {
    values[i] = levels[i].value / plan_.gauge;
    bits[i] = static_cast<float>(levels[i].bits);
    if (i > 0) bounds[i - 1] = (values[i - 1] + values[i]) / 2;
  }
  return {.kind = Ladder::Kind::listed,
          .length = static_cast<std::int32_t>(length),
          .values = values,
          .bounds = bounds,
          .bits = bits};
}

void BlockEncoder::plan_attempts() {
  const bool signed_field = scale_.fields.lowest() < 0;
  const bool positive = signed_field || scale_.codes.highest() > 0;
  const bool negative = signed_field || scale_.codes.lowest() < 0;
  // Codes of one sign give all of a block's groups the sign of its field.
  const bool share_sign = scale_.code && (scale_.codes.lowest() >= 0 || scale_.codes.highest() <= 0);
  if (positive && negative && (share_sign || layout_.min)) {
    attempts_ = {{true, false}, {false, true}};
  } else {
    attempts_ = {{positive, negative}};
  }
  const std::size_t signs = attempts_.size();
  // With a minimum, even levels are as good either way round.
  plan_.first_attempts = layout_.min && layout_.codebook.empty() ? 1 : signs;
  const auto add_for_each_sign = [&](bool offsets_first, std::int32_t step) {
    for (std::size_t i = 0; i < signs; ++i)
      attempts_.push_back({attempts_[i].positive, attempts_[i].negative, offsets_first, step});
  };
  // Neighbours matter where a field's values are far apart: in any 8-bit one, and in a subnormal F16.
  if (layout_.min) add_for_each_sign(true, 0);
  for (const std::int32_t step : {1, -1}) {
    if (layout_.min && layout_.min->number.mantissa_bits < 10) add_for_each_sign(true, step);
    if (layout_.scale && !plan_.few_scales) add_for_each_sign(false, step);
  }
  plan_.attempts = attempts_.data();
  plan_.all_attempts = attempts_.size();
}

void BlockEncoder::plan_anchors() {
  // The kernel's test does not stop at the ends of even levels, so around zero one sign stands for both.
  const bool ignores_sign = !layout_.min && plan_.origin == 0 && plan_.element.kind != Ladder::Kind::listed;
  const auto position_of = [&](float level) { return level / plan_.gauge - plan_.origin; };
  for (const auto& [low, high] : exact_.anchors()) {
    const Anchor anchor{position_of(low), position_of(ignores_sign ? std::abs(high) : high)};
    if (!ignores_sign || anchors_.empty() || anchors_.back().high != anchor.high) anchors_.push_back(anchor);
  }
  plan_.anchors = anchors_.data();
  plan_.anchor_count = anchors_.size();
  plan_.tolerance = exact_.tolerance();
}

void BlockEncoder::plan_words() {
  std::map<std::uint32_t, std::vector<Deposit>> by_word;
  for (const BlockPart& part : parts_of(layout_)) {
    PlaneCursor cursor(part.plane);
    for (std::uint32_t item = 0; item < part.items && part.role != BlockPart::Role::sums; ++item) {
      for (std::uint32_t done = 0; done < part.plane.bits;) {
        const std::uint32_t address = cursor.address() + done;
        const std::uint32_t bits = std::min(part.plane.bits - done, 32 - address % 32);
        by_word[address / 32].push_back({first_number(part.role, layout_) + item, ~0U >> (32 - bits),
                                         static_cast<std::uint16_t>(part.shift + done),
                                         static_cast<std::uint16_t>(address % 32)});
        done += bits;
      }
      cursor.advance();
    }
  }
  for (const auto& [word, deposits] : by_word) {
    words_.push_back({4 * word, static_cast<std::uint32_t>(deposits.size())});
    deposits_.insert(deposits_.end(), deposits.begin(), deposits.end());
  }
  plan_.words = words_.data();
  plan_.word_count = words_.size();
  plan_.deposits = deposits_.data();
}

void BlockEncoder::search(std::span<BlockJob> jobs) const {
  struct alignas(64) Line {
    std::byte bytes[64];
  };
  const std::unique_ptr<Line[]> scratch(new Line[divide_up(kernels_.scratch_bytes(plan_), sizeof(Line))]);
  for (std::size_t first = 0; first < jobs.size(); first += kernels_.blocks)
    kernels_.encode(plan_, &jobs[first], std::min(kernels_.blocks, jobs.size() - first), scratch.get());
}

void BlockEncoder::finish(const BlockJob& job) const {
  using Fault = BlockJob::Fault;
  if (job.grid_error > 0) {
    BlockBits bits(layout_);
    if (exact_.improve({job.values, layout_.elements}, job.grid_error, bits))
      return writer_.write(bits, job.block);
  }
  if (job.fault == Fault::large_scale || job.fault == Fault::large_min) {
    const bool is_scale = job.fault == Fault::large_scale;
    const Factor& factor = is_scale ? scale_ : min_;
    fail(ErrorCode::invalid_argument, "the {} {:g} does not fit {}, which reaches {:g}",
         is_scale ? "scale" : "minimum", job.amount, factor.name(), factor.reach());
  }
  if (job.fault == Fault::decodes_infinite) {
    fail(ErrorCode::invalid_argument, "the scale {:g} does not fit: a value would decode as infinite",
         job.amount);
  }
  writer_.fill_sums(job.block);
}

}  // namespace llmcore::encoding
