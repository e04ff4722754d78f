#include "scorer/gpt2_checkpoint.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "io/json.hpp"
#include "io/system/path.hpp"

namespace llmcore::scorer {
namespace {

constexpr std::uint64_t max_json_bytes = std::uint64_t{8} << 20;

bool has_tanh_gelu(const Json& config) {
  const auto function = config.find("activation_function");
  const std::string name = function ? function->string() : "gelu_new";
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") return true;
  if (name == "gelu") return false;
  function->refuse(
      formatted("expected gelu, gelu_new, gelu_fast or gelu_pytorch_tanh, got {}", quoted(name)));
}

/// The settings that change the arithmetic must have GPT-2's own values, which are also their defaults.
void refuse_variants(const Json& config, std::size_t width) {
  const std::pair<std::string_view, std::string> settings[] = {
      {"model_type", json_text("gpt2")},
      {"layer_norm_epsilon", json_text(1e-5)},
      {"n_inner", json_text(4 * width)},
      {"scale_attn_weights", "true"},
      {"scale_attn_by_inverse_layer_idx", "false"},
      {"add_cross_attention", "false"},
      {"tie_word_embeddings", "true"},
  };
  for (const auto& [key, expected] : settings) {
    const auto value = config.find(key);
    if (!value || value->text() == expected) continue;
    fail(ErrorCode::unsupported, "only checkpoints whose {} is {} can be converted, got {}", key, expected,
         printable(value->text()));
  }
}

SentenceModelConfig parse_gpt2_config(const Json& json) {
  // `transformers` takes an extent under GPT-2's name for it, or under the one that all its models share.
  const auto extent = [&](std::string_view key, std::string_view alias, std::size_t gpt2_default) {
    const auto size_at = [&](std::string_view name, std::size_t fallback) {
      const auto value = json.find(name);
      return value ? value->integer<std::size_t>() : fallback;
    };
    const std::size_t size = size_at(key, size_at(alias, gpt2_default));
    if (const std::size_t other = size_at(alias, size); other != size)
      fail(ErrorCode::invalid_data, "{} is {}, but its other name {} is {}", key, size, alias, other);
    return size;
  };
  const std::size_t width = extent("n_embd", "hidden_size", 768);
  refuse_variants(json, width);
  const SentenceModelConfig config{.vocab_size = extent("vocab_size", "vocab_size", 50257),
                                   .layers = extent("n_layer", "num_hidden_layers", 12),
                                   .heads = extent("n_head", "num_attention_heads", 12),
                                   .width = width,
                                   .context_length = extent("n_positions", "max_position_embeddings", 1024),
                                   .gelu_tanh = has_tanh_gelu(json)};
  check_config(config);
  return config;
}

SentenceModelConfig read_gpt2_config(const std::string& path) {
  SentenceModelConfig config;
  read_json_file(path, max_json_bytes, [&](const Json& json) { config = parse_gpt2_config(json); });
  return config;
}

TensorFile open_weights(const std::string& folder) {
  Result<TensorFile> file = TensorFile::open(folder);
  if (!file && !path_exists(folder + "/model.safetensors") && path_exists(folder + "/pytorch_model.bin")) {
    fail(ErrorCode::unsupported, "{} has pytorch_model.bin, but only model.safetensors can be converted",
         quoted(folder));
  }
  return take(std::move(file));
}

/// GPT-2's own name for one of our tensors.
std::string checkpoint_name(std::string name) {
  constexpr std::pair<std::string_view, std::string_view> renamings[] = {
      {"tok.", "wte."},
      {"pos.", "wpe."},
      {"blocks.", "h."},
      {".ln1.", ".ln_1."},
      {".ln2.", ".ln_2."},
      {".qkv.", ".attn.c_attn."},
      {".proj.", ".attn.c_proj."},
      {".fc.", ".mlp.c_fc."},
      {".out.", ".mlp.c_proj."},
  };
  for (const auto& [ours, theirs] : renamings) {
    if (const std::size_t at = name.find(ours); at != std::string::npos)
      name.replace(at, ours.size(), theirs);
  }
  return name;
}

/// GPT-2's own name for a stored tensor: without the modules that hold or wrap it, at any depth.
std::string unwrapped_name(const std::string& stored) {
  std::string name = formatted(".{}", stored);
  for (const std::string_view wrapper : {".transformer.", "._orig_mod.", ".module.", "._fsdp_wrapped_module.",
                                         "._checkpoint_wrapped_module."}) {
    for (std::size_t at = name.find(wrapper); at != std::string::npos; at = name.find(wrapper, at))
      name.erase(at, wrapper.size() - 1);
  }
  return name == ".lm_head.weight" ? "wte.weight" : name.substr(1);
}

std::vector<float> transposed(const std::vector<float>& values, std::size_t rows, std::size_t columns) {
  constexpr std::size_t band = 16;  // Rows read together, so that each write fills a cache line.
  std::vector<float> result(values.size());
  for (std::size_t first = 0; first < rows; first += band) {
    const std::size_t end = std::min(first + band, rows);
    for (std::size_t column = 0; column < columns; ++column) {
      for (std::size_t row = first; row < end; ++row)
        result[column * rows + row] = values[row * columns + column];
    }
  }
  return result;
}

std::vector<float> read_tensor(const TensorFile& file, const StoredTensor& tensor, const Parameter& parameter,
                               const Backend& backend) {
  // GPT-2's linear layers are stored as [input, output].
  const bool transpose = parameter.is_matrix && parameter.name.starts_with("blocks.");
  std::vector<std::uint64_t> shape = parameter.shape;
  if (transpose) std::swap(shape[0], shape[1]);
  if (tensor.shape != shape) {
    fail(ErrorCode::invalid_data, "config.json implies the shape {}, found {}", json_text(shape),
         json_text(tensor.shape));
  }
  if (!tensor.format || !tensor.format->number() || tensor.format->number()->is_integer()) {
    fail(ErrorCode::unsupported, "expected floats, found {}", quoted(tensor.type));
  }
  std::vector<float> values(parameter.values());
  std::size_t done = 0;
  take(file.for_each_piece(tensor.name, {}, [&](const MatrixView& piece) {
    take(backend.decode(piece, std::span(values).subspan(done, piece.rows * piece.columns)));
    done += piece.rows * piece.columns;
  }));
  if (const auto bad = std::find_if_not(values.begin(), values.end(), detail::is_finite); bad != values.end())
    fail(ErrorCode::invalid_data, "value {} is not finite", bad - values.begin());
  if (transpose) return transposed(values, tensor.rows, tensor.columns);
  return values;
}

}  // namespace

Gpt2Checkpoint::Gpt2Checkpoint(const std::string& folder)
    : folder_(folder),
      config_(read_gpt2_config(folder + "/config.json")),
      file_(open_weights(folder)),
      paths_(file_.paths()) {
  paths_.push_back(folder + "/config.json");
  for (const StoredTensor& tensor : file_.tensors()) tensors_.emplace(unwrapped_name(tensor.name), &tensor);
  if (const std::string surplus = formatted("h.{}.ln_1.weight", config_.layers); tensors_.contains(surplus)) {
    fail(ErrorCode::invalid_data, "{}: n_layer is {}, but there is a tensor {}", printable(paths_.back()),
         config_.layers, quoted(surplus));
  }
}

std::vector<float> Gpt2Checkpoint::read(const Parameter& parameter, const Backend& backend) const {
  const auto values_of = [&](const StoredTensor& tensor) {
    return within(formatted("{}: tensor {}", printable(file_.paths()[tensor.shard]), quoted(tensor.name)),
                  [&] { return read_tensor(file_, tensor, parameter, backend); });
  };
  const std::string name = checkpoint_name(parameter.name);
  const auto [first, end] = tensors_.equal_range(name);
  if (first == end)
    fail(ErrorCode::invalid_data, "{}: tensor {} is missing", printable(folder_), quoted(name));
  std::vector<float> values = values_of(*first->second);
  for (auto copy = std::next(first); copy != end; ++copy) {
    if (values_of(*copy->second) == values) continue;
    fail(ErrorCode::unsupported, "{}: {} and {} differ, but a sentence model has them tied",
         printable(folder_), quoted(first->second->name), quoted(copy->second->name));
  }
  return values;
}

}  // namespace llmcore::scorer
