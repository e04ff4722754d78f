#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "io/json.hpp"
#include "io/system/output_file.hpp"
#include "llmcore/quant/encode.hpp"
#include "matrix_choice.hpp"
#include "model_copy.hpp"
#include "support/options.hpp"
#include "support/table.hpp"
#include "support/tensors.hpp"

namespace llmcore::cli {
namespace {

/// What `-o` receives.
enum class Written { nothing, raw_blocks, gguf_blocks, gguf_decoded, safetensors_decoded };

Written written_by(const Arguments& arguments, const TensorFile& file, const Format& format) {
  const auto path = arguments.text("-o");
  if (!path) return Written::nothing;
  if (arguments.operands().size() > 1) return Written::raw_blocks;
  if (!has_extension(*path, ".gguf") && !has_extension(*path, ".safetensors") && path != "-")
    wrong_usage(
        "without a tensor, -o writes a copy of the model, so its name must end in .gguf or .safetensors");
  if (has_extension(*path, file.gguf() ? ".safetensors" : ".gguf")) {
    fail(ErrorCode::invalid_argument, "{} is {}, so the name of its copy must end in {}",
         printable(file.name()), file.gguf() ? "GGUF" : "safetensors",
         file.gguf() ? ".gguf" : ".safetensors");
  }
  if (!file.gguf()) return Written::safetensors_decoded;
  return arguments.has("--decoded") || !llama_cpp_runs(format) ? Written::gguf_decoded : Written::gguf_blocks;
}

Format format_in_model(Written written, const StoredTensor& tensor, const Format& format,
                       const std::optional<Format>& fallback) {
  const Format fitting = fits(tensor, format) ? format : substitute_for(tensor, format, fallback);
  // llama.cpp has no scale for the embeddings, and some of its releases abort on tied ones in NVFP4.
  const auto needs_scale = [](const Format& other) { return take(scale_range(other)).is_narrow; };
  if (written != Written::gguf_blocks || tensor.name != "token_embd.weight" || !needs_scale(fitting))
    return fitting;
  return substitute_for(tensor, fitting, fallback && !needs_scale(*fallback) ? fallback : std::nullopt);
}

/// How many factors the tensor can have without their being lost.
std::size_t factor_count(Written written, const TensorFile& file, const Encoding& encoding) {
  if (written == Written::raw_blocks) return 0;
  const bool stores_blocks = written == Written::gguf_blocks && llama_cpp_runs(encoding.format);
  return stores_blocks ? room_for_factors(*file.gguf(), *encoding.tensor) : experts_of(*encoding.tensor);
}

void print_losses(const Arguments& arguments, std::span<const Encoding> encodings,
                  std::span<const StoredTensor* const> kept) {
  constexpr Align right = Align::right;
  Table table({{"tensor"}, {"type"}, {"shape", right}, {"format"}, {"bits/weight", right}, {"error", right}});
  const auto add_row = [&](std::vector<std::string> cells, const Loss& loss, bool has_error = true) {
    cells.resize(4);
    cells.push_back(formatted("{:.4f}", loss.bits_per_weight()));
    cells.push_back(has_error ? formatted("{:.6f}", loss.relative_error()) : "");
    table.add(std::move(cells));
  };
  Loss total;
  std::vector<std::string> json_lines;
  for (const Encoding& encoding : encodings) {
    const StoredTensor& tensor = *encoding.tensor;
    const Loss& loss = encoding.loss;
    const std::string format(encoding.format.name());
    json_lines.push_back(json_text({{"name", tensor.name},
                                    {"bits_per_weight", loss.bits_per_weight()},
                                    {"error", loss.relative_error()},
                                    {"type", tensor.type},
                                    {"shape", tensor.shape},
                                    {"bytes", loss.bytes},
                                    {"format", format}}));
    add_row({tensor.name, tensor.type, shape_text(tensor.shape), format}, loss);
    total += loss;
  }
  if (encodings.size() + kept.size() > 1)
    add_row({kept.empty() ? formatted("all {} matrices", encodings.size())
                          : formatted("{} encoded", encodings.size())},
            total);
  for (const StoredTensor* tensor : kept) total += {tensor->rows * tensor->columns, tensor->size};
  if (!kept.empty()) add_row({formatted("all {} matrices", encodings.size() + kept.size())}, total, false);
  for (const std::string& line : arguments.has("--json") ? json_lines : table.lines())
    report(arguments, line);
}

/// A line for each way in which matrices did not get what was asked for.
std::vector<std::string> remarks_on(std::span<const Encoding> encodings, const Format& format,
                                    bool wants_importances) {
  std::map<std::string, std::vector<const StoredTensor*>> remarks;
  for (const Encoding& encoding : encodings) {
    const auto remark = [&](const std::string& text) { remarks[text].push_back(encoding.tensor); };
    if (!fits(*encoding.tensor, format)) {
      remark(formatted("in {}, because their rows are not whole blocks of {}", encoding.format.name(),
                       format.block_elements()));
    } else if (encoding.format != format) {
      remark(formatted("in {}, because llama.cpp has no scale for embeddings", encoding.format.name()));
    }
    if (wants_importances && encoding.importances.empty()) remark("that --imatrix has no entry for");
    if (encoding.scales_underflow) {
      const bool lacks_factor = encoding.factors.empty() && take(scale_range(encoding.format)).is_narrow;
      remark(formatted("so small that the scales of {} underflow{}", encoding.format.name(),
                       lacks_factor ? ", and whose output has no place for a scale of the tensor" : ""));
    }
  }
  std::vector<std::string> lines;
  for (const auto& [text, tensors] : remarks)
    lines.push_back(formatted("matrices {}: {}", text, count_with_example(tensors)));
  return lines;
}

std::optional<Format> fallback_of(const Arguments& arguments) {
  if (!arguments.has("--fallback")) return std::nullopt;
  const Format fallback = load_format(arguments.required("--fallback"));
  take(scale_range(fallback));
  return fallback;
}

std::vector<std::string> quantize_inputs(const Arguments& arguments, const TensorFile& file) {
  std::vector<std::string> paths = input_paths(arguments, file);
  if (const auto path = arguments.text("--imatrix")) paths.push_back(*path);
  if (const auto path = arguments.text("--fallback"); path && !Format::from_name(trimmed(*path)))
    paths.push_back(*path);
  return paths;
}

int run_quantize(const Arguments& arguments) {
  for (const char* option : {"--fallback", "--skip", "--decoded"}) {
    if (arguments.operands().size() > 1 && arguments.has(option))
      wrong_usage("{} is for a whole model, not for one tensor", option);
  }
  const Format format = format_option_of(arguments);
  take(scale_range(format));
  const std::optional<Format> fallback = fallback_of(arguments);
  const TensorFile file = take(TensorFile::open(arguments.operands()[0]));
  const StoredTensor* chosen = chosen_tensor(arguments, file);
  const auto output = output_path(arguments, quantize_inputs(arguments, file));
  const Written written = written_by(arguments, file, format);
  const bool has_importances = arguments.has("--imatrix");
  const ImportanceFile importances =
      has_importances ? ImportanceFile(arguments.required("--imatrix")) : ImportanceFile();

  MatrixChoice choice = chosen ? MatrixChoice{{chosen}} : choose_matrices(file, arguments.all("--skip"));
  std::vector<Encoding> encodings;
  std::uint64_t values = 0;
  for (const StoredTensor* tensor : choice.weights) {
    if (tensor->rows == 0 || tensor->columns == 0)
      fail(ErrorCode::invalid_data, "{}: tensor {} has no values to encode", printable(file.name()),
           quoted(tensor->name));
    encodings.push_back({tensor, chosen ? format : format_in_model(written, *tensor, format, fallback),
                         importances.of(*tensor)});
    values += tensor->rows * tensor->columns;
  }
  if (has_importances && std::all_of(encodings.begin(), encodings.end(),
                                     [](const Encoding& e) { return e.importances.empty(); })) {
    fail(ErrorCode::invalid_data, "{} has no entry for {}{}", printable(importances.path()),
         quoted(encodings[0].tensor->name),
         chosen ? "" : " or any other matrix: was it made for another model?");
  }

  std::optional<TensorQuantizer> quantizer(std::in_place, arguments, file, values);
  for (Encoding& encoding : encodings)
    encoding.factors =
        quantizer->factors_for(*encoding.tensor, encoding.format, factor_count(written, file, encoding));
  const auto print_report = before_commit([&] {
    quantizer.reset();  // Clears the progress display.
    print_losses(arguments, encodings, choice.kept);
  });
  if (written == Written::nothing) {
    for (Encoding& encoding : encodings) quantizer->quantize(encoding, {});
    print_report();
  } else if (written == Written::raw_blocks) {
    OutputFile blocks(*output);
    quantizer->quantize(encodings[0], {[&](std::span<const std::byte> bytes) { blocks.write(bytes); }});
    blocks.commit(print_report);
  } else if (const ModelCopy copy{file, *quantizer, encodings, *output, print_report}; file.gguf()) {
    write_gguf_copy(copy, written == Written::gguf_blocks ? &format : nullptr, importances);
  } else {
    write_safetensors_copy(copy);
  }

  std::vector<std::string>& notes = choice.notes;
  for (const std::string& remark : remarks_on(encodings, format, has_importances)) notes.push_back(remark);
  if (has_importances && !format.layout())
    notes.push_back(formatted("{} is only rounded, so importances do not change it", format.name()));
  const auto foreign = std::find_if(encodings.begin(), encodings.end(),
                                    [](const Encoding& e) { return !llama_cpp_runs(e.format); });
  if ((written == Written::gguf_decoded || written == Written::gguf_blocks) && foreign != encodings.end() &&
      !arguments.has("--decoded")) {
    notes.push_back(
        formatted("llama.cpp does not run {}, so the copy holds its values as F32", foreign->format.name()));
  }
  for (const std::string_view container : {".gguf", ".safetensors", ".npy"}) {
    if (written == Written::raw_blocks && has_extension(*output, container))
      notes.push_back(formatted("{} holds raw blocks, whatever its name says", quoted(*output)));
  }
  for (const std::string& line : notes) note(formatted("llmcore: {}", line));
  return 0;
}

const Registration quantize_command({
    .name = "quantize",
    .summary = "Encode a model or a tensor in a format, and show what that loses",
    .usage = "FILE --format FORMAT [options] [-o OUT]\nFILE TENSOR --format FORMAT [--imatrix FILE] [-o OUT]",
    .details =
        "FILE is a GGUF or safetensors model. Its matrices of weights are encoded; norms, routers and\n"
        "integers stay as they are. The error is the RMS of the difference over that of the values.\n\n"
        "-o OUT.gguf writes a model that llama.cpp runs: real blocks if ggml has the format, and otherwise\n"
        "the decoded values as F32. -o OUT.safetensors is always decoded. With a tensor, -o receives its\n"
        "raw blocks.",
    .example = "llmcore quantize tests/fixtures/quant/random.gguf --format q4_K -o small.gguf",
    .least_operands = 1,
    .most_operands = 2,
    .options = {{"--format", "FORMAT", "A name from `llmcore layout`, or a layout file"},
                {"--fallback", "FORMAT",
                 "For rows that do not fit (default: the nearest that is no coarser)"},
                {"--skip", "PATTERN", "Keep the tensors that this glob matches as they are", true},
                {"--imatrix", "FILE", "Weigh errors by an importance file from llama-imatrix"},
                {"--decoded", "", "Write the decoded values as F32, not blocks"},
                output_option("Write the copy of the model, or the tensor's blocks"),
                backend_option,
                threads_option,
                json_option},
    .run = run_quantize,
});

}  // namespace
}  // namespace llmcore::cli
