#include <algorithm>

#include "base/error.hpp"
#include "io/system/output_file.hpp"
#include "support/console.hpp"
#include "support/npy.hpp"
#include "support/options.hpp"
#include "text_ids.hpp"
#include "tokenizer/model_tokenizer.hpp"

namespace llmcore::cli {
namespace {

std::vector<std::int32_t> tokenize_input(const Arguments& arguments, const Tokenizer& tokenizer) {
  const bool special = arguments.has("--special");
  if (!arguments.has("--text")) {
    std::vector<std::int32_t> ids = tokenizer.encode(arguments.operands()[1], {.special = special});
    note_lost_bytes(tokenizer);
    return ids;
  }
  TextIdReader reader(tokenizer, arguments.required("--text"), special);
  Progress progress("Tokenizing");
  std::vector<std::int32_t> ids;
  for (auto piece = reader.next_piece(); !piece.empty(); piece = reader.next_piece()) {
    ids.insert(ids.end(), piece.begin(), piece.end());
    progress.update(reader.bytes_read(), reader.total_bytes());
  }
  return ids;
}

void write_id_list(std::span<const std::int32_t> ids, std::string_view separator, const auto& write) {
  for (std::size_t i = 0; i < ids.size(); ++i) write(formatted("{}{}", i == 0 ? "" : separator, ids[i]));
}

/// In the form that `IdReader` expects of the name.
void write_id_file(OutputFile& file, const std::string& path, std::span<const std::int32_t> ids) {
  if (has_extension(path, ".npy")) file.write(npy_header("<i4", std::vector<std::uint64_t>{ids.size()}));
  if (has_extension(path, ".npy") || has_extension(path, ".u32")) return file.write(std::as_bytes(ids));
  if (!has_extension(path, ".u16")) {
    write_id_list(ids, " ", [&](std::string_view text) { file.write(text); });
    return file.write("\n");
  }
  for (const std::int32_t id : ids) {
    if (id > UINT16_MAX)
      fail(ErrorCode::invalid_argument, "the id {} does not fit 16 bits: name the output .u32", id);
    const auto narrow = static_cast<std::uint16_t>(id);
    file.write(std::as_bytes(std::span(&narrow, 1)));
  }
}

void print_ids(std::span<const std::int32_t> ids, bool json) {
  print_part(json ? "{\"ids\": [" : "");
  write_id_list(ids, json ? ", " : " ", print_part);
  print(json ? "]}" : "");
}

int run_tokenize(const Arguments& arguments) {
  const std::string& model = arguments.operands()[0];
  const auto text_path = arguments.text("--text");
  if (text_path.has_value() == (arguments.operands().size() == 2))
    wrong_usage("expected either a text or --text FILE");
  if (model == "-" && text_path == "-") wrong_usage("the model and --text cannot both read standard input");
  std::vector<std::string> inputs = arguments.has("-o") ? model_paths(model) : std::vector<std::string>();
  if (text_path) inputs.push_back(*text_path);
  const auto path = output_path(arguments, inputs);
  const Tokenizer tokenizer = open_tokenizer(model);
  const bool json = arguments.has("--json");
  if (!path) {
    print_ids(tokenize_input(arguments, tokenizer), json);
    return 0;
  }
  OutputFile file(*path);
  const std::vector<std::int32_t> ids = tokenize_input(arguments, tokenizer);
  write_id_file(file, *path, ids);
  file.commit(before_commit([&] {
    if (json && !output_is_standard(arguments)) return print_ids(ids, true);
    report(arguments, formatted("{} ids of a vocabulary of {}", ids.size(), tokenizer.vocab_size()));
  }));
  return 0;
}

const Registration tokenize_command({
    .name = "tokenize",
    .summary = "Turn text into a model's ids",
    .usage = "MODEL (TEXT | --text FILE) [-o OUT] [options]",
    .details = "MODEL is a GGUF file, a Hugging Face folder, a tokenizer.json or a sentence model.\n"
               "No start or end token is added.",
    .example = R"(llmcore tokenize tests/fixtures/tokenizer/qwen.json "Hello, world")",
    .least_operands = 1,
    .most_operands = 2,
    .options = {{"--text", "FILE", "Read the text from a file; - is standard input"},
                special_option,
                output_option("Write the ids: binary if the name ends in .u16, .u32 or .npy"),
                json_option},
    .run = run_tokenize,
});

}  // namespace
}  // namespace llmcore::cli
