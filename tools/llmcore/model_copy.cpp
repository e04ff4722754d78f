#include "model_copy.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.hpp"
#include "io/system/path.hpp"
#include "support/gguf_writer.hpp"
#include "support/safetensors_writer.hpp"

namespace llmcore::cli {
namespace {

constexpr std::uint32_t ggml_f32 = 0;
/// Of the block layouts that ggml has had since May 2023.
constexpr std::uint32_t quantization_version = 2;

/// `general.file_type` for a model that is mostly in each format. A K format has that of its smallest mix.
constexpr std::pair<std::string_view, std::uint32_t> file_types[] = {
    {"f32", 0},   {"f16", 1},    {"q4_0", 2},   {"q4_1", 3},   {"q8_0", 7},  {"q5_0", 8},    {"q5_1", 9},
    {"q2_K", 10}, {"q3_K", 11},  {"q4_K", 14},  {"q5_K", 16},  {"q6_K", 18}, {"iq4_nl", 25}, {"iq4_xs", 30},
    {"bf16", 32}, {"tq2_0", 37}, {"mxfp4", 38}, {"nvfp4", 39}, {"q1_0", 40}, {"q2_0", 41},   {"f8_e4m3", 42}};

/// llama.cpp loads an `X.scale` beside these matrices of any model, but only these families apply all of
/// them.
constexpr std::string_view scaled_architectures[] = {"llama", "mistral3", "qwen2", "qwen3", "qwen35"};
constexpr std::string_view scaled_matrices[] = {".attn_q.weight",      ".attn_k.weight",   ".attn_v.weight",
                                                ".attn_output.weight", ".ffn_gate.weight", ".ffn_up.weight",
                                                ".ffn_down.weight"};

struct GgmlType {
  std::uint32_t id = ggml_f32;
  std::uint32_t file_type = 0;
};

std::optional<GgmlType> ggml_type_of(const Format& format) {
  for (const NamedFormat& named : named_formats()) {
    const auto* row = std::find_if(std::begin(file_types), std::end(file_types),
                                   [&](const auto& pair) { return pair.first == named.name; });
    if (named.format == format && row != std::end(file_types)) return GgmlType{*named.ggml_id, row->second};
  }
  return std::nullopt;
}

using Sink = std::function<void(std::span<const std::byte>)>;

void copy_bytes(const TensorFile& file, const StoredTensor& tensor, const Sink& write) {
  constexpr std::uint64_t piece_bytes = 1 << 22;
  std::vector<std::byte> piece;
  for (std::uint64_t done = 0; done < tensor.size; done += piece.size()) {
    piece.resize(std::min(piece_bytes, tensor.size - done));
    take(file.read(tensor.name, done, piece));
    write(piece);
  }
}

std::map<std::string_view, Encoding*> by_name(std::span<Encoding> encodings) {
  std::map<std::string_view, Encoding*> found;
  for (Encoding& encoding : encodings) found[encoding.tensor->name] = &encoding;
  return found;
}

void add_metadata(const GgufFile& model, const Format* format, const ImportanceFile& importances,
                  GgufWriter& writer) {
  constexpr std::string_view replaced[] = {"general.file_type", "general.quantization_version", "split.no",
                                           "split.count", "split.tensors.count"};
  for (const GgufValue& value : model.metadata()) {
    if (std::count(std::begin(replaced), std::end(replaced), value.key()) == 0 &&
        !value.key().starts_with("quantize.imatrix."))
      writer.add_key(value);
  }
  writer.add_key("general.file_type", format ? ggml_type_of(*format).value().file_type : 0);
  writer.add_key("general.quantization_version", quantization_version);
  if (importances.size() == 0) return;
  writer.add_key("quantize.imatrix.file", printable(file_name_of(importances.path())));
  writer.add_key("quantize.imatrix.entries_count", static_cast<std::uint32_t>(importances.size()));
}

}  // namespace

bool llama_cpp_runs(const Format& format) { return ggml_type_of(format).has_value(); }

std::size_t room_for_factors(const GgufFile& model, const StoredTensor& tensor) {
  if (const GgufTensor* scale = model.find_tensor(tensor.name)->scale)
    return scale->rows() * scale->columns();
  const Result<std::string> architecture = model.get<std::string>("general.architecture");
  if (!architecture ||
      std::count(std::begin(scaled_architectures), std::end(scaled_architectures), *architecture) == 0)
    return 0;
  const auto is_its_end = [&](std::string_view end) { return tensor.name.ends_with(end); };
  const bool in_layer = tensor.name.starts_with("blk.") &&
                        std::any_of(std::begin(scaled_matrices), std::end(scaled_matrices), is_its_end);
  return tensor.shape.size() == 2 && (in_layer || tensor.name == "output.weight") ? 1 : 0;
}

void write_gguf_copy(const ModelCopy& copy, const Format* format, const ImportanceFile& importances) {
  const GgufFile& model = *copy.file.gguf();
  GgufWriter writer(copy.path, model.alignment());
  add_metadata(model, format, importances, writer);
  const Sink write = [&](std::span<const std::byte> bytes) { writer.write(bytes); };

  // The header lists every tensor before the first is written.
  std::vector<std::function<void()>> steps;
  const auto add_scale = [&](std::string_view name, std::span<const std::uint64_t> extents, std::size_t count,
                             std::vector<float> factors) {
    factors.resize(count, factors.empty() ? 1 : factors[0]);
    writer.add_tensor(name, extents, ggml_f32, count * sizeof(float));
    steps.emplace_back([&write, factors] { write(std::as_bytes(std::span(factors))); });
  };
  const auto encodings = by_name(copy.encodings);
  std::set<const GgufTensor*> old_scales;
  for (const Encoding& encoding : copy.encodings)
    old_scales.insert(model.find_tensor(encoding.tensor->name)->scale);

  for (const StoredTensor& stored : copy.file.tensors()) {
    const GgufTensor& tensor = *model.find_tensor(stored.name);
    if (old_scales.contains(&tensor)) continue;
    if (!encodings.contains(stored.name)) {
      writer.add_tensor(tensor.name, tensor.extents, tensor.ggml_id, tensor.size);
      steps.emplace_back([&, from = &stored] { copy_bytes(copy.file, *from, write); });
      continue;
    }
    Encoding* const encoding = encodings.at(stored.name);
    const std::optional<GgmlType> type = format ? ggml_type_of(encoding->format) : std::nullopt;
    writer.add_tensor(tensor.name, tensor.extents, type ? type->id : ggml_f32,
                      (type ? encoding->format : Format()).matrix_bytes(stored.rows, stored.columns).value());
    steps.emplace_back([&, encoding, type] {
      copy.quantizer.quantize(*encoding,
                              {.encoded = type ? write : Sink(), .decoded = type ? Sink() : write});
    });
    // The tensor's old scale was applied when it was read, and decoding applies the new one.
    const std::vector<float> factors = type ? encoding->factors : std::vector<float>();
    if (const GgufTensor* scale = tensor.scale) {
      add_scale(scale->name, scale->extents, scale->rows() * scale->columns(), factors);
    } else if (!factors.empty()) {
      const std::uint64_t count = factors.size();
      add_scale(tensor.name.substr(0, tensor.name.rfind('.')) + ".scale", {&count, 1}, count, factors);
    }
  }
  for (const auto& step : steps) step();
  writer.commit(copy.last_step);
}

void write_safetensors_copy(const ModelCopy& copy) {
  const std::span<const SafetensorsFile> shards = copy.file.safetensors();
  const auto encodings = by_name(copy.encodings);
  std::vector<SafetensorsTensor> tensors;
  for (const StoredTensor& stored : copy.file.tensors()) {
    SafetensorsTensor& tensor = tensors.emplace_back(
        stored.is_composite ? SafetensorsTensor{.name = stored.name, .shape = stored.shape}
                            : *shards[stored.shard].find_tensor(stored.name));
    if (!encodings.contains(stored.name) && !stored.is_composite) continue;
    tensor.dtype = "F32";
    tensor.size = stored.rows * stored.columns * sizeof(float);
  }
  SafetensorsWriter writer(copy.path, tensors, shards.front().metadata());
  const Sink write = [&](std::span<const std::byte> bytes) { writer.write(bytes); };
  for (const StoredTensor& stored : copy.file.tensors()) {
    if (encodings.contains(stored.name)) {
      copy.quantizer.quantize(*encodings.at(stored.name), {.decoded = write});
    } else if (stored.is_composite) {
      take(copy.file.for_each_piece(stored.name, {}, [&](const MatrixView& piece) { write(piece.bytes); }));
    } else {
      copy_bytes(copy.file, stored, write);
    }
  }
  writer.commit(copy.last_step);
}

}  // namespace llmcore::cli
