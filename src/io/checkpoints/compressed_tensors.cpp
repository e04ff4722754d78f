// The family compressed-tensors, whose modules may each have a scheme of their own.

#include <algorithm>
#include <cstdlib>
#include <map>
#include <regex>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "io/checkpoints/module.hpp"

namespace llmcore::checkpoints {
namespace {

struct Scheme {
  std::string format{};
  unsigned bits = 0;
  std::size_t tile_rows = CompositePart::whole;
  std::size_t tile_columns = CompositePart::whole;
  bool needs_zeros = false;
  bool needs_group_indices = false;
};

Scheme scheme_of(const Json& group, const Settings& outer) {
  const Settings own = group.find("format") ? Settings({group}) : outer;
  const Settings weights({group["weights"]});
  static_cast<void>(own["format"]);
  Scheme scheme{own.choice("format", {"pack-quantized", "int-quantized", "float-quantized", "naive-quantized",
                                      "mxfp8-quantized", "mxfp4-pack-quantized", "nvfp4-pack-quantized"}),
                weights["num_bits"].integer<unsigned>(1, 8)};
  if (scheme.format == "pack-quantized") weights.choice("type", {"int"});
  const std::string strategy =
      weights.choice("strategy", {"tensor", "channel", "group", "tensor_group", "block"});
  if (strategy == "block") {
    const Json block = weights["block_structure"];
    if (block.size() != 2) block.refuse("expected a height and a width");
    scheme.tile_rows = extent_of(block.at(0));
    scheme.tile_columns = extent_of(block.at(1));
  } else if (strategy != "tensor") {
    scheme.tile_rows = 1;
    if (strategy != "channel") scheme.tile_columns = extent_of(weights["group_size"]);
  }
  const auto symmetric = weights.find("symmetric");
  const auto order = weights.find("actorder");
  scheme.needs_zeros = symmetric && symmetric->text() == "false";
  scheme.needs_group_indices = order && order->node->is_string() && order->string() == "group";
  return scheme;
}

/// Chooses a module's scheme: by its name, else by a pattern, else by its class.
class Targets {
 public:
  explicit Targets(const Settings& settings) {
    std::vector<Json> groups;
    for (const auto& [name, group] : settings["config_groups"].members()) {
      if (group.find("weights")) groups.push_back(group);
    }
    for (const Json& group : groups) {
      schemes_.push_back(scheme_of(group, settings));
      if (groups.size() == 1) return;
      for (const Json& target : group["targets"].items()) add(target, schemes_.size() - 1);
    }
  }

  const Scheme& scheme_for(const std::string& module) const {
    if (schemes_.size() == 1) return schemes_[0];
    if (names_.contains(module)) return schemes_[names_.at(module)];
    if (module.size() > max_length) fail(ErrorCode::limit_exceeded, "its name is over {} bytes", max_length);
    for (const auto& [pattern, scheme] : patterns_) {
      if (std::regex_search(module, pattern, std::regex_constants::match_continuous)) return schemes_[scheme];
    }
    // A folder does not record the classes of its modules.
    const bool embeds = module.find("embed") != std::string::npos;
    for (const char* kind : {embeds ? "Embedding" : "Linear", "Linear"}) {
      if (names_.contains(kind)) return schemes_[names_.at(kind)];
    }
    fail(ErrorCode::invalid_data, "it is among the targets of none of the config_groups");
  }

 private:
  /// Matching recurses, so patterns and names are kept far shorter than the stack.
  static constexpr std::size_t max_length = 2048;
  static constexpr std::size_t max_patterns = 4096;

  void add(const Json& target, std::size_t scheme) {
    const std::string& text = target.string();
    if (!text.starts_with("re:")) return void(names_.emplace(text, scheme));
    if (text.size() > max_length || patterns_.size() == max_patterns)
      target.refuse(formatted("there may be {} patterns of {} bytes", max_patterns, max_length));
    auto syntax = std::regex::ECMAScript | std::regex::nosubs;
#ifdef __GLIBCXX__
    syntax |= std::regex_constants::__polynomial;  // libc++ gives up on a pattern that takes too long.
#endif
    try {
      patterns_.emplace_back(std::regex(text.substr(3), syntax), scheme);
    } catch (const std::regex_error& error) {
      target.refuse(formatted("the pattern {} cannot be read: {}", quoted(text), error.what()));
    }
  }

  std::vector<Scheme> schemes_;
  std::map<std::string, std::size_t> names_;
  std::vector<std::pair<std::regex, std::size_t>> patterns_;
};

std::size_t packed_words(std::size_t items, unsigned bits, bool crosses_words) {
  return crosses_words ? divide_up(items * bits, 32) : divide_up(items, 32 / bits);
}

void describe_packed(Module& module, unsigned bits, bool is_old) {
  const StoredTensor& packed = module.take("weight_packed", Holds::words);
  const std::size_t words = extent(packed, 0);
  const std::vector<double> shape = module.values("weight_shape", 2, packed.shape.size());
  const auto size = [&](std::ptrdiff_t back) {
    const double value = shape.rbegin()[back];
    return value >= 1 && value <= CompositeView::max_extent ? static_cast<std::uint64_t>(value) : 0;
  };
  module.set_shape(packed, size(1), size(0));
  // The width tells whether codes cross words. Where it fits both ways, the version does.
  const bool crosses = packed_words(module.columns(), bits, !is_old) == words ? !is_old : is_old;
  Part& codes = module.weight.codes;
  codes = module.part("weight_packed", Holds::words,
                      {module.rows(), packed_words(module.columns(), bits, crosses)});
  codes.number = numbers::unsigned_integer(bits);
  codes.bias = 1 << (bits - 1);
  codes.crosses_words = crosses;
}

void describe_zeros(Module& module, const Scheme& scheme) {
  Weight& weight = module.weight;
  const StoredTensor& zeros = module.take("weight_zero_point", Holds::anything);
  if (scheme.format != "pack-quantized" || zeros.format->number()->bits() == 8) {
    const Holds holds = zeros.format->number()->is_integer() ? Holds::integers : Holds::scales;
    weight.zeros = module.tiles("weight_zero_point", holds, scheme.tile_rows, scheme.tile_columns);
    return;
  }
  const std::size_t groups = (module.columns() - 1) / scheme.tile_columns + 1;
  const std::size_t items = (module.rows() - 1) / scheme.tile_rows + 1;
  const std::size_t words = packed_words(items, scheme.bits, weight.codes.crosses_words);
  Part& part = weight.zeros.emplace(module.part("weight_zero_point", Holds::words, {words, groups}));
  part.number = weight.codes.number;
  part.streams = CompositePart::Streams::columns;
  std::swap(part.stream_stride, part.word_stride);
  part.crosses_words = weight.codes.crosses_words;
  part.tile_rows = scheme.tile_rows;
  part.tile_columns = scheme.tile_columns;
  weight.codes.bias = 0;  // The zeros have the same.
}

void describe_groups(Module& module) {
  Weight& weight = module.weight;
  const std::vector<double> indices = module.values("weight_g_idx", module.columns(), module.columns());
  if (std::find(indices.begin(), indices.end(), -1) != indices.end()) return;
  weight.group_of_column = module.part("weight_g_idx", Holds::integers, {module.columns()});
  weight.groups = (module.columns() - 1) / weight.scales.tile_columns + 1;
  weight.scales.tile_columns = 1;
  if (weight.zeros) weight.zeros->tile_columns = 1;
}

std::string describe_module(Module& module, const Scheme& scheme, bool is_old) {
  Weight& weight = module.weight;
  const std::string kind = scheme.format.substr(0, scheme.format.find('-'));
  if (kind == "pack") {
    describe_packed(module, scheme.bits, is_old);
  } else if (kind.ends_with("fp4")) {
    module.set_codes("weight_packed", Holds::bytes, numbers::e2m1);
    if (module.has("weight_shape")) module.take("weight_shape", Holds::anything);
  } else {
    const bool is_integer = module.take("weight", Holds::anything).format->number()->is_integer();
    module.set_codes("weight",
                     kind == "int" || (kind == "naive" && is_integer) ? Holds::bytes : Holds::byte_floats);
  }
  weight.scales = module.tiles("weight_scale", Holds::scales, scheme.tile_rows, scheme.tile_columns);
  if (scheme.needs_zeros || module.has("weight_zero_point")) describe_zeros(module, scheme);
  if (scheme.needs_group_indices || module.has("weight_g_idx")) describe_groups(module);
  if (kind == "nvfp4" || module.has("weight_global_scale")) module.set_factors("weight_global_scale");
  for (float& factor : weight.factors) factor = 1 / factor;
  return kind.find("fp") == std::string::npos ? "" : kind;
}

/// Before 0.18, no code crossed a word.
bool pads_words(const Settings& settings) {
  const auto version = settings.find("version");
  if (!version || !version->node->is_string()) return true;
  const std::string& text = version->string();
  return text.starts_with("0.") && std::strtol(&text[2], nullptr, 10) < 18;
}

}  // namespace

Family compressed_tensors(const Settings& settings) {
  settings.forbid("transform_config");
  if (const auto sparsity = settings.find("sparsity_config")) {
    if (const auto format = sparsity->find("format"); format && format->string() != "dense")
      unsupported("sparsity_config.format", *format);
  }
  return {{".weight_scale", ".weight_packed"},
          [targets = Targets(settings), is_old = pads_words(settings)](Module& module) {
            return describe_module(module, targets.scheme_for(module.name()), is_old);
          }};
}

}  // namespace llmcore::checkpoints
