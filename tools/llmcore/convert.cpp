#include "base/error.hpp"
#include "gpt2_checkpoint.hpp"
#include "io/json.hpp"
#include "llmcore/quant/encode.hpp"
#include "support/console.hpp"
#include "support/options.hpp"
#include "support/safetensors_writer.hpp"

namespace llmcore::cli {
namespace {

using scorer::Parameter;

/// How a tensor is stored. The bytes of int8 are those of two tensors: the codes, and then the scales.
struct Storage {
  std::string_view name{};
  std::string_view dtype{};
  Format format{};
};

Storage matrix_storage(const Arguments& arguments) {
  const Storage int8{"int8", "I8", layouts::q8_row_f32};
  const Storage f16{"f16", "F16", numbers::f16};
  const Storage f32{"f32", "F32", numbers::f32};
  return arguments.choice<Storage>("--weights", {{int8.name, int8}, {f16.name, f16}, {f32.name, f32}})
      .value_or(int8);
}

std::vector<SafetensorsTensor> tensors_for(const std::vector<Parameter>& parameters,
                                           const Storage& matrices) {
  std::vector<SafetensorsTensor> tensors;
  const auto add_floats = [&](const Parameter& floats) {
    tensors.push_back({.name = floats.name,
                       .dtype = "F32",
                       .shape = floats.shape,
                       .size = floats.values() * sizeof(float)});
  };
  for (const Parameter& parameter : parameters) {
    if (!parameter.is_matrix) {
      add_floats(parameter);
      continue;
    }
    tensors.push_back({.name = parameter.name,
                       .dtype = std::string(matrices.dtype),
                       .shape = parameter.shape,
                       .size = parameter.values() * matrices.format.block_bytes()});
    if (matrices.format.row_scaled()) add_floats({parameter.scales_name(), {parameter.shape[0]}});
  }
  return tensors;
}

std::vector<SafetensorsFile::Entry> metadata_for(const SentenceModelConfig& config, const Storage& matrices) {
  const JsonObject json = JsonObject()
                              .add("vocab", config.vocab_size)
                              .add("n_layer", config.layers)
                              .add("n_head", config.heads)
                              .add("n_embd", config.width)
                              .add("context", config.context_length)
                              .add("gelu_tanh", config.gelu_tanh);
  return {{"format", std::string(scorer::gpt2_format)},
          {"version", std::string(scorer::format_version)},
          {"precision", std::string(matrices.name)},
          {"config", json.text()},
          {"tied_embeddings", "true"}};
}

std::vector<std::byte> encoded(const std::vector<float>& values, std::size_t columns, const Format& format,
                               Executor& executor) {
  const std::size_t rows = values.size() / columns;
  std::vector<std::byte> bytes(*format.matrix_bytes(rows, columns));
  take(encode(format, rows, columns, values, bytes, &executor));
  return bytes;
}

int run_convert(const Arguments& arguments) {
  arguments.required("-o");
  const Storage matrices = matrix_storage(arguments);
  const auto executor = make_executor(arguments);
  const Backend backend = take(Backend::cpu({executor}));
  const std::string& folder = arguments.operands()[0];
  const Gpt2Checkpoint checkpoint(folder);
  const std::string output = *output_path(arguments, checkpoint.paths());

  const std::vector<Parameter> parameters = scorer::parameters_of(checkpoint.config());
  std::uint64_t total = 0;
  for (const Parameter& parameter : parameters) total += parameter.values();

  SafetensorsWriter writer(output, tensors_for(parameters, matrices),
                           metadata_for(checkpoint.config(), matrices));
  Progress progress("Converting");
  std::uint64_t done = 0;
  for (const Parameter& parameter : parameters) {
    const std::vector<float> values = checkpoint.read(parameter, backend);
    writer.write(within(formatted("{}: {}", printable(folder), parameter.name), [&] {
      return encoded(values, parameter.shape.back(), parameter.is_matrix ? matrices.format : Format(),
                     *executor);
    }));
    progress.update(done += values.size(), total);
  }
  const std::string summary =
      arguments.has("--json")
          ? JsonObject().add("output", output).add("parameters", total).add("weights", matrices.name).text()
          : formatted("Wrote {}: {} parameters, {} matrices", printable(output), total, matrices.name);
  writer.commit(before_commit([&] { report(arguments, summary); }));
  return 0;
}

const Registration convert_command({
    .name = "convert",
    .summary = "Turn a Hugging Face GPT-2 checkpoint into a sentence model",
    .usage = "CHECKPOINT_FOLDER -o FILE [--weights int8|f16|f32] [options]",
    .details = "The folder holds config.json and model.safetensors, whole or in shards. The result has no\n"
               "vocabulary: score and generate take it with ids from the checkpoint's own tokenizer.",
    .example = "llmcore convert tests/fixtures/scorer/tiny-gpt2 -o tiny.safetensors",
    .least_operands = 1,
    .most_operands = 1,
    .options = {output_option("The model file to write"),
                {"--weights", "TYPE", "int8 (the default), f16 or f32"},
                threads_option,
                json_option},
    .run = run_convert,
});

}  // namespace
}  // namespace llmcore::cli
