#include <algorithm>
#include <map>
#include <set>

#include "base/error.hpp"
#include "io/json.hpp"
#include "quant/encoder.hpp"
#include "support/gguf_writer.hpp"
#include "support/options.hpp"
#include "support/table.hpp"
#include "tensor_quantizer.hpp"

namespace llmcore::cli {
namespace {

constexpr std::uint32_t ggml_f32 = 0;
constexpr std::uint32_t file_type_f32 = 0;

/// The tensors to encode, which sort in file order, and what each lost.
using Losses = std::map<const StoredTensor*, Loss>;

/// Why a matrix is left out when a whole file is encoded. Empty if it is not.
std::string_view reason_to_skip(const TensorFile& file, const StoredTensor& tensor, const Format& format) {
  if (!tensor.format) return "their type is unknown or they cannot be decoded";
  if (tensor.rows == 0 || tensor.columns == 0) return "they are empty";
  // In a GGUF model these are indices or packed bytes, and an engine would not take them as F32.
  const NumberLayout* number = tensor.format->number();
  if (file.gguf() && number && number->is_integer()) return "they hold integers";
  return tensor.columns % format.block_elements() == 0 ? "" : "their rows are not whole blocks";
}

/// Picks the matrices, and describes in `notes` those that it leaves out.
Losses select_matrices(const TensorFile& file, const Format& format, std::vector<std::string>& notes) {
  Losses losses;
  std::map<std::string_view, std::vector<const StoredTensor*>> skipped;
  for (const StoredTensor& tensor : file.tensors()) {
    if (tensor.shape.size() < 2) continue;
    const std::string_view reason = reason_to_skip(file, tensor, format);
    if (reason.empty()) losses[&tensor] = {};
    if (!reason.empty()) skipped[reason].push_back(&tensor);
  }
  for (const auto& [reason, tensors] : skipped) {
    notes.push_back(formatted("matrices left out because {}: {}, such as {} ({})", reason, tensors.size(),
                              quoted(tensors[0]->name), shape_text(tensors[0]->shape)));
  }
  if (losses.empty()) {
    fail(ErrorCode::invalid_data, "{}: no matrix fits {}, whose blocks have {} elements{}{}",
         printable(file.name()), printable(format.name()), format.block_elements(), notes.empty() ? "" : "; ",
         joined(notes, "; "));
  }
  return losses;
}

Loss quantize(TensorQuantizer& quantizer, const TensorFile& file, const StoredTensor& tensor,
              const TensorQuantizer::Outputs& outputs) {
  return within(formatted("{}: tensor {}", printable(file.name()), quoted(tensor.name)),
                [&] { return quantizer.quantize(tensor, outputs); });
}

void copy_metadata(const GgufFile& model, GgufWriter& writer) {
  for (const GgufValue& value : model.metadata()) {
    const std::string& key = value.key();
    if (key == "general.file_type") {
      writer.add_key(key, file_type_f32);
    } else if (key != "split.no" && key != "split.count" && key != "split.tensors.count") {
      writer.add_key(value);
    }
  }
}

void copy_tensor(const TensorFile& file, const StoredTensor& tensor, GgufWriter& writer) {
  constexpr std::uint64_t piece_bytes = 1 << 22;
  std::vector<std::byte> piece;
  for (std::uint64_t done = 0; done < tensor.size; done += piece.size()) {
    piece.resize(std::min(piece_bytes, tensor.size - done));
    take(file.read(tensor.name, done, piece));
    writer.write(piece);
  }
}

/// Writes the model as one file, with the chosen tensors as F32 and the others as they are.
void write_copy(TensorQuantizer& quantizer, const TensorFile& file, Losses& losses, GgufWriter& writer) {
  const GgufFile& model = *file.gguf();
  copy_metadata(model, writer);
  // Decoding applies a tensor's scale, so in the copy that scale is 1.
  std::set<const GgufTensor*> applied;
  for (const auto& [stored, loss] : losses) applied.insert(model.find_tensor(stored->name)->scale);
  for (const StoredTensor& stored : file.tensors()) {
    const GgufTensor& tensor = *model.find_tensor(stored.name);
    const bool chosen = losses.contains(&stored) || applied.contains(&tensor);
    writer.add_tensor(tensor.name, tensor.extents, chosen ? ggml_f32 : tensor.ggml_id,
                      chosen ? stored.rows * stored.columns * sizeof(float) : tensor.size);
  }
  const TensorQuantizer::Outputs outputs{
      .decoded = [&](std::span<const std::byte> bytes) { writer.write(bytes); }};
  for (const StoredTensor& stored : file.tensors()) {
    if (applied.contains(model.find_tensor(stored.name))) {
      const std::vector<float> ones(stored.rows * stored.columns, 1);
      writer.write(std::as_bytes(std::span(ones)));
    } else if (losses.contains(&stored)) {
      losses[&stored] = quantize(quantizer, file, stored, outputs);
    } else {
      copy_tensor(file, stored, writer);
    }
  }
}

void print_losses(const Arguments& arguments, const Losses& losses) {
  constexpr Align right = Align::right;
  Table table({{"tensor"}, {"type"}, {"shape", right}, {"bits/weight", right}, {"error", right}});
  const auto add_row = [&](const std::string& name, const std::string& type, const std::string& shape,
                           const Loss& loss) {
    table.add({name, type, shape, formatted("{:.4f}", loss.bits_per_weight()),
               formatted("{:.6f}", loss.relative_error())});
  };
  Loss total;
  std::vector<std::string> json_lines;
  for (const auto& [tensor, loss] : losses) {
    JsonObject json;
    json.add("name", tensor->name)
        .add("bits_per_weight", loss.bits_per_weight())
        .add("error", loss.relative_error());
    json_lines.push_back(
        json.add("type", tensor->type).add("shape", tensor->shape).add("bytes", loss.bytes).text());
    add_row(tensor->name, tensor->type, shape_text(tensor->shape), loss);
    total += loss;
  }
  if (losses.size() > 1) add_row(formatted("all {} matrices", losses.size()), "", "", total);
  for (const std::string& line : arguments.has("--json") ? json_lines : table.lines())
    report(arguments, line);
}

void check_copy(const std::string& path, const TensorFile& file) {
  if (!has_extension(path, ".gguf") && path != "-")
    wrong_usage("without a tensor, -o writes a copy of the model, so its name must end in .gguf");
  if (!file.gguf()) {
    fail(ErrorCode::invalid_argument,
         "{}: only a GGUF model can be copied; name a tensor to write its blocks", printable(file.name()));
  }
}

int run_quantize(const Arguments& arguments) {
  const Format format = format_option_of(arguments);
  Encoder::require_encodable(format);
  const TensorFile file = take(TensorFile::open(arguments.operands()[0]));
  const StoredTensor* chosen = chosen_tensor(arguments, file);
  const auto output = output_path(arguments, input_paths(arguments, file));
  if (output && !chosen) check_copy(*output, file);

  std::vector<std::string> notes;
  Losses losses = chosen ? Losses{{chosen, {}}} : select_matrices(file, format, notes);
  std::optional<OutputFile> blocks;
  std::optional<GgufWriter> copy;
  {
    std::uint64_t values = 0;
    for (const auto& [tensor, loss] : losses) values += tensor->rows * tensor->columns;
    TensorQuantizer quantizer(arguments, file, format, values);
    if (!output) {
      for (auto& [tensor, loss] : losses) loss = quantize(quantizer, file, *tensor, {});
    } else if (chosen) {
      blocks.emplace(*output);
      losses[chosen] = quantize(quantizer, file, *chosen,
                                {[&](std::span<const std::byte> bytes) { blocks->write(bytes); }});
    } else {
      write_copy(quantizer, file, losses, copy.emplace(*output, file.gguf()->alignment()));
    }
  }
  const auto print_report = before_commit([&] { print_losses(arguments, losses); });
  blocks ? blocks->commit(print_report) : copy ? copy->commit(print_report) : print_report();
  for (const std::string_view container : {".gguf", ".safetensors", ".npy"}) {
    if (chosen && output && has_extension(*output, container)) {
      notes.push_back(formatted("{} holds raw blocks, whatever its name says", quoted(*output)));
    }
  }
  for (const std::string& line : notes) note(formatted("llmcore: {}", line));
  return 0;
}

const Registration quantize_command({
    .name = "quantize",
    .summary = "Encode tensors in a format, and show what that loses",
    .usage = "FILE [TENSOR] --format FORMAT [-o OUT]",
    .details =
        "FILE is a GGUF or safetensors file. Without a tensor, every matrix whose rows fit the format is\n"
        "encoded. The error is the RMS of the difference over that of the values.\n\n"
        "With a tensor, -o receives its raw blocks. Without one, -o OUT.gguf is a copy of the model with "
        "the\n"
        "encoded and decoded values as F32, which any engine can run to judge the format.",
    .example = "llmcore quantize tests/fixtures/quant/q8_2f.safetensors q8_2f.encoded.source --format q4_0",
    .least_operands = 1,
    .most_operands = 2,
    .options = {{"--format", "FORMAT", "A name from `llmcore layout`, or a layout file"},
                output_option("Write the tensor's blocks, or the copy of the model"),
                backend_option,
                threads_option,
                json_option},
    .run = run_quantize,
});

}  // namespace
}  // namespace llmcore::cli
