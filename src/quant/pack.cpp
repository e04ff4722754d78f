#include "base/error.hpp"
#include "llmcore/quant/block_parts.hpp"
#include "llmcore/quant/encode.hpp"
#include "llmcore/quant/validation.hpp"
#include "quant/block_writer.hpp"
#include "quant/levels.hpp"

namespace llmcore {
namespace {

using Role = BlockPart::Role;

void expect_size(std::string_view name, std::size_t found, std::size_t expected, std::size_t blocks) {
  if (found == expected) return;
  fail(ErrorCode::invalid_argument, "expected {} {} for {} blocks, found {}", expected, name, blocks, found);
}

void check_sizes(const BlockLayout& layout, const BlockContents& contents, std::size_t blocks) {
  const std::size_t groups = blocks * layout.groups();
  expect_size("codes", contents.codes.size(), blocks * layout.elements, blocks);
  expect_size("scales", contents.scales.size(), layout.scale ? blocks : 0, blocks);
  expect_size("mins", contents.mins.size(), layout.min ? blocks : 0, blocks);
  expect_size("sub_scales", contents.sub_scales.size(), layout.sub ? groups : 0, blocks);
  expect_size("sub_mins", contents.sub_mins.size(), layout.sub && layout.sub->min ? groups : 0, blocks);
}

void copy_codes(std::string_view name, const Code& code, std::span<const std::int16_t> codes,
                std::size_t block, std::vector<std::uint32_t>& bits) {
  const bool is_integer = code.number.is_integer();
  const int count = is_integer ? 1 << code.number.bits() : 256;
  const int least = is_integer && code.number.is_signed() ? -count / 2 : 0;
  for (std::size_t i = 0, index = block * bits.size(); i < bits.size(); ++i, ++index) {
    if (codes[index] < least || codes[index] >= least + count) {
      fail(ErrorCode::invalid_argument, "{}[{}]: expected {} to {} for {}, found {}", name, index, least,
           least + count - 1, number_name(code.number), codes[index]);
    }
    bits[i] = static_cast<std::uint32_t>(codes[index]);
  }
}

/// The values that the caller gave for one field.
class FieldSource {
 public:
  FieldSource(std::string_view name, const std::optional<Field>& field, std::span<const float> values)
      : name_(name), number_(field.value_or(Field{}).number), rounding_(number_), values_(values) {}

  std::uint32_t bits(std::size_t block) const {
    if (values_.empty()) return 0;
    if (const std::optional<Stored> stored = rounding_.fitting(values_[block])) return stored->bits;
    fail(ErrorCode::invalid_argument, "{}[{}]: {:g} does not fit {}", name_, block, values_[block],
         number_name(number_));
  }

 private:
  std::string_view name_;
  NumberLayout number_;
  FieldValues rounding_;
  std::span<const float> values_;
};

}  // namespace

Result<void> pack(const BlockLayout& layout, const BlockContents& contents, std::span<std::byte> out) {
  return guarded("pack", [&] {
    take(validate(layout));
    if (out.size() % layout.block_bytes != 0) {
      fail(ErrorCode::invalid_argument, "expected an output of whole blocks of {} bytes, found {} bytes",
           layout.block_bytes, out.size());
    }
    const std::size_t blocks = out.size() / layout.block_bytes;
    check_sizes(layout, contents, blocks);

    const BlockWriter writer(layout);
    const FieldSource scales("scales", layout.scale, contents.scales);
    const FieldSource mins("mins", layout.min, contents.mins);
    BlockBits bits(layout);
    for (std::size_t block = 0; block < blocks; ++block) {
      copy_codes("codes", layout.element, contents.codes, block, bits[Role::element]);
      bits[Role::scale][0] = scales.bits(block);
      bits[Role::min][0] = mins.bits(block);
      if (layout.sub)
        copy_codes("sub_scales", layout.sub->scale, contents.sub_scales, block, bits[Role::sub_scale]);
      if (layout.sub && layout.sub->min) {
        copy_codes("sub_mins", *layout.sub->min, contents.sub_mins, block, bits[Role::sub_min]);
      }
      writer.write(bits, out.data() + block * layout.block_bytes);
    }
  });
}

}  // namespace llmcore
