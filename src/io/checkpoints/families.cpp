// The families, but for compressed-tensors. docs/checkpoints.md lists them.

#include <bit>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "io/checkpoints/module.hpp"

namespace llmcore::checkpoints {
namespace {

using Streams = CompositePart::Streams;
constexpr std::size_t whole = CompositePart::whole;

unsigned width_of(const Settings& settings, std::initializer_list<unsigned> known) {
  const Json bits = settings["bits"];
  std::vector<std::string> names;
  for (const unsigned width : known) {
    if (bits.node->is_number() && bits.number() == width) return width;
    names.push_back(std::to_string(width));
  }
  unsupported("bits", bits, joined(names));
}

/// -1 stands for one group.
std::size_t group_size_of(const Settings& settings) {
  const Json size = settings["group_size"];
  return size.number() == -1 ? whole : extent_of(size);
}

/// GPTQ and AWQ store the scales and the packed zeros of all rows together, group after group.
void add_group_terms(Module& module, unsigned bits, std::size_t group_size, std::size_t groups) {
  Weight& weight = module.weight;
  weight.scales = module.part("scales", Holds::scales, {groups, module.rows()});
  weight.zeros = module.part("qzeros", Holds::words, {groups, divide_up(module.rows() * bits, 32)});
  weight.zeros->number = numbers::unsigned_integer(bits);
  weight.scales.streams = weight.zeros->streams = Streams::columns;
  weight.scales.tile_columns = weight.zeros->tile_columns = group_size;
}

void describe_gptq(Module& module, unsigned bits, std::size_t group_size, bool is_dynamic,
                   bool zeros_less_one) {
  const StoredTensor& packed = module.take("qweight", Holds::words);
  const std::size_t rows = extent(packed, 0);
  if (is_dynamic) {
    const std::size_t words = extent(module.take("qzeros", Holds::words), 0);
    for (const unsigned other : {2, 3, 4, 8}) {
      if (divide_up(rows * bits, 32) != words && divide_up(rows * other, 32) == words) bits = other;
    }
  }
  const std::size_t columns = extent(packed, 1) * 32 / bits;
  module.set_shape(packed, rows, columns);
  std::size_t groups = (columns - 1) / group_size + 1;
  if (const std::size_t found = extent(module.take("scales", Holds::scales), 1);
      is_dynamic && found != groups) {
    // A last group may be short, and sizes are powers of two wherever one fits.
    const std::size_t even = divide_up(columns, found);
    group_size = divide_up(columns, std::bit_ceil(even)) == found ? std::bit_ceil(even) : even;
    groups = divide_up(columns, group_size);
  }

  Weight& weight = module.weight;
  weight.codes = module.part("qweight", Holds::words, {divide_up(columns * bits, 32), rows});
  weight.codes.number = numbers::unsigned_integer(bits);
  std::swap(weight.codes.stream_stride, weight.codes.word_stride);
  if (module.has("g_idx")) {
    weight.group_of_column = module.part("g_idx", Holds::integers, {columns});
    weight.groups = groups;
    if (module.matrices() > 1) fail(ErrorCode::unsupported, "stacked matrices cannot have a g_idx");
  }
  add_group_terms(module, bits, weight.group_of_column ? 1 : group_size, groups);
  // The makers subtract 1 from each field of a whole word at once, so a zero of 0 borrows from the next.
  if (zeros_less_one && bits == 3) weight.zeros->item_addend = 1;
  if (zeros_less_one && bits != 3) weight.zeros->word_addend = UINT32_MAX / ((1U << bits) - 1);
}

std::string describe_four_bit_book(Module& module, const std::string& kind) {
  constexpr std::size_t max_state_bytes = 1 << 16;
  const StoredTensor& text = module.take("weight.quant_state.bitsandbytes__" + kind, Holds::bytes);
  if (text.size > max_state_bytes)
    fail(ErrorCode::limit_exceeded, "tensor {} is too long", quoted(text.name));
  Weight& weight = module.weight;
  const StoredTensor& packed = module.take("weight", Holds::anything);
  std::size_t block = 0;
  std::size_t outer_block = 0;
  within(formatted("tensor {}", quoted(text.name)), [&] {
    const std::vector<std::byte> bytes = module.read(text);
    const Json state = Json::parse({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
    StoredTensor original{.name = packed.name, .size = packed.size};
    original.shape = state["shape"].integers<std::uint64_t>(1, CompositeView::max_extent);
    const std::uint64_t rows = extent(original, 1);
    module.set_shape(original, rows, extent(original, 0));
    block = extent_of(state["blocksize"]);
    if (const auto offset = state.find("nested_offset")) {
      weight.scale_addend = static_cast<float>(offset->number());
      outer_block = block * extent_of(state["nested_blocksize"]);
    }
  });

  // Blocks run on through stacked matrices too, so those are one.
  weight.is_one_matrix = true;
  const std::size_t values = module.matrices() * module.rows() * module.columns();
  const auto sized = [&](std::string_view suffix, Holds holds, std::size_t count, unsigned bits) {
    const StoredTensor& tensor = module.take(suffix, holds);
    if (tensor.size != divide_up(count * (bits == 0 ? tensor.format->number()->bits() : bits), 8)) {
      fail(ErrorCode::invalid_data, "tensor {} has the shape {}, but a weight of {} needs {} values in it",
           quoted(tensor.name), json_text(tensor.shape), json_text(weight.shape), count);
    }
    return &tensor;
  };
  const auto flat = [&](std::string_view suffix, Holds holds, std::size_t tile, unsigned bits = 0) {
    Part part{{}, sized(suffix, holds, divide_up(values, tile), bits)};
    part.number = bits == 0 ? *part.tensor->format->number() : numbers::unsigned_integer(bits);
    part.streams = Streams::flat;
    part.tile_columns = tile;
    return part;
  };
  const auto floats = [](const StoredTensor* tensor) {
    if (tensor->format == Format(numbers::f32)) return tensor;
    fail(ErrorCode::invalid_data, "tensor {} is {}; expected F32", quoted(tensor->name),
         quoted(tensor->type));
  };
  weight.codes = flat("weight", Holds::anything, 1, 4);
  weight.codes.order = {1, 0, 3, 2, 5, 4, 7, 6};
  weight.codes.codebook_tensor = floats(sized("weight.quant_map", Holds::scales, 16, 0));
  if (outer_block == 0) {
    weight.scales = flat("weight.absmax", Holds::scales, block);
    if (weight.scales.number.is_integer()) floats(weight.scales.tensor);
  } else {
    weight.scales = flat("weight.absmax", Holds::bytes, block, 8);
    weight.scales.codebook_tensor = floats(sized("weight.nested_quant_map", Holds::scales, 256, 0));
    weight.outer_scales = flat("weight.nested_absmax", Holds::scales, outer_block);
    floats(weight.outer_scales->tensor);
  }
  return kind;
}

}  // namespace

Family gptq(const Settings& settings) {
  const char* const key = settings.find("checkpoint_format") ? "checkpoint_format" : "format";
  const bool zeros_less_one = settings.choice(key, {"gptq", "gptq_v2"}) == "gptq";
  settings.forbid("is_marlin_format");
  settings.choice("pack_dtype", {"int32", "torch.int32"});
  const unsigned bits = width_of(settings, {2, 3, 4, 8});
  const std::size_t group_size = group_size_of(settings);
  const auto dynamic = settings.find("dynamic");
  const bool is_dynamic = dynamic && !dynamic->members().empty();
  const auto is_true = [&](const char* flag) {
    return settings.find(flag) && settings[flag].text() == "true";
  };
  const bool scatters_groups = is_true("desc_act") && !is_true("static_groups") && group_size != whole;
  return {{".qweight", ".qzeros", ".scales"}, [=](Module& module) {
            if (scatters_groups) module.take("g_idx", Holds::integers);
            describe_gptq(module, bits, group_size, is_dynamic, zeros_less_one);
            return "";
          }};
}

Family awq(const Settings& settings) {
  for (const char* key : {"version", "format", "checkpoint_format"}) settings.choice(key, {"gemm"});
  if (const auto backend = settings.find("backend"); backend && backend->text() == R"("llm-awq")")
    unsupported("backend", *backend);
  const unsigned bits = width_of(settings, {4});
  const std::size_t group_size = group_size_of(settings);
  return {{".qweight", ".qzeros", ".scales"}, [=](Module& module) {
            const StoredTensor& packed = module.take("qweight", Holds::words);
            const std::size_t columns = extent(packed, 1);
            module.set_shape(packed, 8 * extent(packed, 0), columns);
            Weight& weight = module.weight;
            weight.codes = module.part("qweight", Holds::words, {columns, module.rows() / 8});
            weight.codes.number = numbers::unsigned_integer(bits);
            weight.codes.streams = Streams::columns;
            add_group_terms(module, bits, group_size, (columns - 1) / group_size + 1);
            weight.codes.order = weight.zeros->order = {0, 4, 1, 5, 2, 6, 3, 7};
            return "";
          }};
}

Family bitsandbytes(const Settings& /*settings*/) {
  return {
      {".SCB", ".weight.absmax", ".weight.quant_map", ".weight.quant_state.bitsandbytes__nf4",
       ".weight.quant_state.bitsandbytes__fp4"},
      [](Module& module) -> std::string {
        if (module.has("weight.quant_state.bitsandbytes__fp4")) return describe_four_bit_book(module, "fp4");
        if (module.has("weight.quant_state.bitsandbytes__nf4") || module.has("weight.absmax"))
          return describe_four_bit_book(module, "nf4");
        if (const double format = module.has("weight_format") ? module.values("weight_format", 1, 1)[0] : 0;
            format != 0)
          fail(ErrorCode::unsupported, "weight_format {} is not supported; llmcore reads 0", format);
        module.set_codes("weight", Holds::bytes, numbers::signed_integer(8));
        module.weight.scales = module.tiles("SCB", Holds::scales, 1, whole);
        module.weight.factors = {1.0F / 127};
        return "";
      }};
}

Family fp8(const Settings& settings) {
  settings.choice("expert_dtype", {"fp8"});
  std::size_t height = whole;
  std::size_t width = whole;
  if (const auto block = settings.find("weight_block_size")) {
    if (block->size() != 2) block->refuse("expected a height and a width");
    height = extent_of(block->at(0));
    width = extent_of(block->at(1));
  }
  return {{".weight_scale_inv", ".weight_scale"}, [=](Module& module) {
            module.set_codes("weight", Holds::byte_floats);
            const bool is_inv = module.has("weight_scale_inv") || !module.has("weight_scale");
            module.weight.scales =
                module.tiles(is_inv ? "weight_scale_inv" : "weight_scale", Holds::scales, height, width);
            return "";
          }};
}

Family modelopt(const Settings& settings) {
  static_cast<void>(settings["quant_algo"]);
  const bool is_fp8 = settings.choice("quant_algo", {"FP8", "NVFP4"}) == "FP8";
  settings.forbid("pre_quant_scale");
  const auto size = is_fp8 ? std::nullopt : settings.find("group_size");
  const std::size_t group_size = size ? extent_of(*size) : 16;
  return {{".weight_scale", ".weight_scale_2"}, [=](Module& module) {
            module.forbid("pre_quant_scale");
            if (is_fp8) {
              module.set_codes("weight", Holds::byte_floats);
              module.weight.scales = module.tiles("weight_scale", Holds::scales, whole, whole);
              return "";
            }
            module.set_codes("weight", Holds::bytes, numbers::e2m1);
            module.weight.scales = module.tiles("weight_scale", Holds::byte_floats, 1, group_size);
            module.set_factors("weight_scale_2");
            return "nvfp4";
          }};
}

Family mxfp4(const Settings& /*settings*/) {
  return {{"_blocks", "_scales"}, [](Module& module) {
            const StoredTensor& blocks = module.take("blocks", Holds::bytes);
            const std::size_t rows = extent(blocks, 2);
            module.set_shape(blocks, rows, 32 * extent(blocks, 1), 3);
            module.weight.name = module.name();
            module.weight.codes = module.part("blocks", Holds::bytes, {rows, module.columns() / 32, 16});
            module.weight.codes.number = numbers::e2m1;
            module.weight.scales = module.tiles("scales", Holds::scales, 1, 32);
            return "mxfp4";
          }};
}

Family mlx(const Settings& settings) {
  const auto mode_of = [](const Settings& own) {
    own.forbid("global_scale");
    return own.choice("mode", {"affine", "mxfp4", "mxfp8", "nvfp4"});
  };
  mode_of(settings);
  return {{".scales", ".biases"}, [=](Module& module) -> std::string {
            module.forbid("global_scale");
            const auto entry = settings.find(module.name());
            const Settings own = entry && entry->text().starts_with('{') ? Settings({*entry}) : settings;
            const std::string mode = mode_of(own);
            const std::size_t group_size = extent_of(own["group_size"]);
            Weight& weight = module.weight;
            if (mode == "affine") {
              module.set_codes("weight", Holds::words,
                               numbers::unsigned_integer(width_of(own, {2, 3, 4, 5, 6, 8})));
              weight.scales = module.tiles("scales", Holds::scales, 1, group_size);
              weight.minimums = module.tiles("biases", Holds::scales, 1, group_size);
              if (weight.scales.number != numbers::e8m0) return "";
              fail(ErrorCode::invalid_data, "its scales are bytes, but the mode is affine");
            }
            const NumberLayout number = mode == "mxfp8" ? numbers::e4m3 : numbers::e2m1;
            width_of(own, {number.bits()});
            module.set_codes("weight", Holds::words, number);
            weight.scales = module.tiles("scales", Holds::bytes, 1, group_size);
            weight.scales.number = mode == "nvfp4" ? numbers::e4m3 : numbers::e8m0;
            return mode;
          }};
}

}  // namespace llmcore::checkpoints
