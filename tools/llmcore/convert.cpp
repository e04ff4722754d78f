#include "llmcore/scorer/convert.hpp"
#include "base/error.hpp"
#include "io/json.hpp"
#include "support/console.hpp"
#include "support/options.hpp"
#include "support/safetensors_writer.hpp"

namespace llmcore::cli {
namespace {

int run_convert(const Arguments& arguments) {
  arguments.required("-o");
  using Choice = std::pair<std::string_view, ModelWeights>;
  const Choice int8{"int8", ModelWeights::int8};
  const Choice f16{"f16", ModelWeights::f16};
  const Choice f32{"f32", ModelWeights::f32};
  const auto [name, weights] =
      arguments.choice<Choice>("--weights", {{int8.first, int8}, {f16.first, f16}, {f32.first, f32}})
          .value_or(int8);
  const auto executor = make_executor(arguments);
  const Gpt2Conversion conversion = take(Gpt2Conversion::open(arguments.operands()[0], weights));
  const std::string output = *output_path(arguments, conversion.paths());
  const std::uint64_t total = conversion.parameters();
  const std::string summary =
      arguments.has("--json")
          ? json_text({{"output", output}, {"parameters", total}, {"weights", name}})
          : formatted("Wrote {}: {} parameters, {} matrices", printable(output), total, name);

  SafetensorsWriter writer(output, conversion.tensors(), conversion.metadata());
  Progress progress("Converting");
  std::uint64_t written = 0;
  std::uint64_t size = 0;
  for (const SafetensorsTensor& tensor : conversion.tensors()) size += tensor.size;
  const auto write = [&](std::span<const std::byte> bytes) {
    writer.write(bytes);
    progress.update(written += bytes.size(), size);
  };
  take(conversion.encode(write, executor));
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
