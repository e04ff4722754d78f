#include "io/checkpoints/checkpoint.hpp"

#include <algorithm>
#include <set>

#include "io/checkpoints/module.hpp"
#include "io/names.hpp"

namespace llmcore::checkpoints {
namespace {

constexpr std::pair<std::string_view, Family (*)(const Settings&)> families[] = {
    {"awq", awq},
    {"bitsandbytes", bitsandbytes},
    {"compressed-tensors", compressed_tensors},
    {"fp8", fp8},
    {"gptq", gptq},
    {"mlx", mlx},
    {"modelopt", modelopt},
    {"mxfp4", mxfp4}};

struct Method {
  std::string name{};
  /// The file that names it.
  std::string file = "config.json";
  std::vector<Json> settings{};
};

Method method_of(const Folder& folder) {
  Method method;
  if (const auto config = folder.json(method.file)) {
    within(method.file, [&] {
      if (const auto own = config->find("quantization"); own && own->text().starts_with('{')) {
        method = {.name = "mlx", .settings = {*own}};
        return;
      }
      auto settings = config->find("quantization_config");
      if (const auto text = config->find("text_config"); text && !settings)
        settings = text->find("quantization_config");
      if (!settings) settings = config->find("compression_config");
      if (!settings || settings->members().empty()) return;
      method.settings = {*settings};
      if (const auto name = settings->find("quant_method")) {
        method.name = name->string();
      } else if (settings->find("load_in_8bit") || settings->find("load_in_4bit")) {
        method.name = "bitsandbytes";
      }
    });
  }
  // Older folders have their settings, or some of them, in a file of their own.
  const auto add_file = [&](const std::string& name, const std::string& file, std::string_view key) {
    const auto json = method.name.empty() || method.name == name ? folder.json(file) : std::nullopt;
    if (!json) return;
    within(file, [&] {
      method.settings.push_back(key.empty() ? *json : (*json)[key]);
      if (!method.name.empty()) return;
      const auto named = method.settings.back().find("quant_method");
      method.name = named ? named->string() : name;
      method.file = file;
    });
  };
  add_file("gptq", "quantize_config.json", "");
  add_file("modelopt", "hf_quant_config.json", "quantization");
  if (method.name.empty() && !method.settings.empty())
    fail(ErrorCode::invalid_data, "config.json: quantization_config has no quant_method");
  return method;
}

/// The prefixes of the quantized modules.
std::set<std::string> modules_of(const Folder& folder, const Family& family) {
  std::set<std::string> prefixes;
  for (const StoredTensor& tensor : folder.tensors) {
    const auto add = [&](std::string_view mark) {
      if (tensor.name.ends_with(mark))
        prefixes.insert(tensor.name.substr(0, tensor.name.size() - mark.size() + 1));
    };
    // A vector of that name belongs to an activation or a norm.
    for (const std::string_view mark : family.marks) {
      if (tensor.shape.size() > 1 || !mark.ends_with("scales")) add(mark);
    }
    const NumberLayout* number = tensor.format ? tensor.format->number() : nullptr;
    if (number && (number->is_integer() || number->bits() == 8) && tensor.shape.size() > 1) add(".weight");
  }
  return prefixes;
}

/// Codes beside such a tensor would otherwise pass for plain weights.
void refuse_stray_parts(const Folder& folder, const Checkpoint& checkpoint) {
  std::set<const StoredTensor*> used;
  for (const Weight& weight : checkpoint.weights) used.insert(weight.tensors.begin(), weight.tensors.end());
  for (const StoredTensor& tensor : folder.tensors) {
    for (const char* end : {".qweight", ".weight_packed", "weight_scale", "_scale_inv", ".absmax", ".SCB"}) {
      if (tensor.name.ends_with(end) && !used.contains(&tensor))
        fail(ErrorCode::unsupported,
             "tensor {} is part of a quantized weight that config.json does not explain",
             quoted(tensor.name));
    }
  }
}

Checkpoint describe_weights(const Folder& folder) {
  const Method method = method_of(folder);
  if (method.settings.empty()) return {};
  const auto* const row = std::find_if(std::begin(families), std::end(families), [&](const auto& family) {
    return equal_ignoring_case(family.first, method.name);
  });
  const Family family = within(method.file, [&] {
    if (row != std::end(families)) return row->second(Settings(method.settings));
    std::vector<std::string_view> names;
    for (const auto& known : families) names.push_back(known.first);
    fail(ErrorCode::unsupported, "quant_method {} is not supported; llmcore reads {}", quoted(method.name),
         joined(names));
  });

  Checkpoint checkpoint{std::string(row->first)};
  for (const std::string& prefix : modules_of(folder, family)) {
    Module module(folder, prefix);
    naming("module", module.name(), [&] {
      std::string codes = family.describe(module);
      const NumberLayout& number = module.weight.codes.number;
      if (codes.empty()) codes = formatted("{}{}", number.is_integer() ? "int" : "fp", number.bits());
      module.weight.type = codes == checkpoint.family ? codes : formatted("{}-{}", checkpoint.family, codes);
      // Inputs are never quantized as the maker's kernels would.
      for (const char* unused : {"input_scale", "input_global_scale", "input_zero_point"}) {
        if (module.has(unused)) module.take(unused, Holds::anything);
      }
    });
    checkpoint.weights.push_back(std::move(module.weight));
  }
  return checkpoint;
}

}  // namespace

CompositeView Weight::view(
    const std::function<std::span<const std::byte>(const StoredTensor&)>& bytes_of) const {
  const auto bound = [&](const std::optional<Part>& part) -> std::optional<CompositePart> {
    if (!part) return std::nullopt;
    CompositePart result = static_cast<const CompositePart&>(*part);
    result.bytes = bytes_of(*part->tensor);
    if (part->codebook_tensor) result.codebook = bytes_of(*part->codebook_tensor);
    return result;
  };
  std::size_t matrices = 1;
  for (std::size_t i = 0; i + 2 < shape.size(); ++i) matrices *= shape[i];
  return {.rows = matrices * shape.rbegin()[1],
          .columns = shape.back(),
          .matrices = is_one_matrix ? 1 : matrices,
          .codes = *bound(codes),
          .scales = *bound(scales),
          .zeros = bound(zeros),
          .minimums = bound(minimums),
          .outer_scales = bound(outer_scales),
          .scale_addend = scale_addend,
          .group_of_column = bound(group_of_column),
          .groups = groups,
          .factors = factors};
}

Checkpoint recognize(const Folder& folder) {
  Checkpoint checkpoint = describe_weights(folder);
  refuse_stray_parts(folder, checkpoint);
  return checkpoint;
}

}  // namespace llmcore::checkpoints
