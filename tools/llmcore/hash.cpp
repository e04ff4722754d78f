#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <optional>

#include "base/error.hpp"
#include "io/json.hpp"
#include "io/system/file.hpp"
#include "llmcore/backend/backend.hpp"
#include "llmcore/engram/description.hpp"
#include "llmcore/engram/model.hpp"
#include "llmcore/io/gguf.hpp"
#include "support/console.hpp"
#include "support/floats.hpp"
#include "support/ids.hpp"
#include "support/options.hpp"

namespace llmcore::cli {
namespace {

/// Tokens hashed and read at a time, so that only the list of tokens grows with the input.
constexpr std::size_t most_piece_tokens = 1024;
constexpr std::size_t most_piece_values = std::size_t{16} << 20;

/// Where the constants came from. Only a model has rows.
struct Source {
  EngramHasher hasher;
  std::vector<std::uint32_t> layer_ids{};
  std::optional<EngramModel> model{};
};

struct Sequence {
  std::vector<std::int32_t> tokens{};
  std::vector<std::uint8_t> mask{};
  EngramHistory start{};
};

void check_usage(const Arguments& arguments) {
  arguments.forbid_together("--model", "--layout");
  const bool listed = !arguments.operands().empty();
  // A script that continues a sequence may have no new ids.
  if (arguments.has("--tokens") ? listed : !listed && !arguments.has("--history")) {
    wrong_usage("give either ids or --tokens FILE");
  }
  if (arguments.has("--read") && !arguments.has("--model")) wrong_usage("--read needs --model");
  if (arguments.has("-o") && !arguments.has("--read")) wrong_usage("-o receives rows, so it needs --read");
  if (arguments.has("--io") && !arguments.has("--model")) wrong_usage("--io needs --model");
  for (const char* option : {"--model", "--layout"}) {
    if (arguments.text(option) != "-" || arguments.text("--tokens") != "-") continue;
    wrong_usage("only one of {} and --tokens can be standard input", option);
  }
}

/// Rows are read in place, so standard input serves only when it is redirected from a file.
std::string model_path(const Arguments& arguments) {
  const std::string path = arguments.required("--model");
  return path == "-" ? "/dev/stdin" : path;
}

/// The CPU backend whose kernels to use.
std::string kernels_name(const Arguments& arguments) {
  if (!arguments.has("--backend")) return "cpu";
  const std::string name = open_backend(arguments).info().name;
  if (name.starts_with("cpu")) return name;
  note(formatted("Engram runs on the CPU, not on {}.", name));
  return "cpu";
}

Source open_source(const Arguments& arguments) {
  const std::string backend = kernels_name(arguments);
  if (arguments.has("--model")) {
    const EngramIo io = arguments
                            .choice<EngramIo>("--io", {{"direct", EngramIo::direct},
                                                       {"pread", EngramIo::pread},
                                                       {"page-cache", EngramIo::page_cache}})
                            .value_or(EngramIo::direct);
    const EngramModel model = take(EngramModel::open(model_path(arguments), {.io = io, .backend = backend}));
    return {model.hasher(), {model.layer_ids().begin(), model.layer_ids().end()}, model};
  }
  if (const auto path = arguments.text("--layout")) {
    const OwnedEngramLayout layout = take(engram_layout_from_file(*path));
    return {take(EngramHasher::create(layout.view(), backend)), layout.layer_ids};
  }
  return {take(EngramHasher::create(deepseek_v41_engram, backend)), {1, 14}};
}

std::vector<std::uint8_t> parse_mask(std::string_view list, std::size_t tokens) {
  std::vector<std::uint8_t> mask;
  for (const std::int32_t value : parse_ids(list)) {
    if (value < 0 || value > 255)
      fail(ErrorCode::invalid_argument, "expected bytes, from 0 to 255, got {}", value);
    mask.push_back(static_cast<std::uint8_t>(value));
  }
  if (mask.size() != tokens) {
    fail(ErrorCode::invalid_argument, "expected a byte for each of the {} tokens, got {}", tokens,
         mask.size());
  }
  return mask;
}

EngramHistory parse_history(std::string_view list, const EngramLayout& layout) {
  const std::vector<std::int32_t> ids = parse_ids(list);
  if (ids.size() != layout.max_order - 1) {
    fail(ErrorCode::invalid_argument, "expected {} ids, with -1 for dead, got {}", layout.max_order - 1,
         ids.size());
  }
  EngramHistory history;
  std::copy(ids.begin(), ids.end(), history.ids.begin());
  return history;
}

Sequence read_sequence(const Arguments& arguments, const EngramLayout& layout) {
  Sequence sequence;
  const auto path = arguments.text("--tokens");
  // A dead position may hold any id.
  const IdRange range = arguments.has("--mask") ? IdRange{} : IdRange{layout.vocab_size};
  sequence.tokens = path ? read_ids(*path, range) : parse_ids(arguments.operands());
  if (const auto list = arguments.text("--mask")) {
    sequence.mask = within("--mask", [&] { return parse_mask(*list, sequence.tokens.size()); });
  }
  if (const auto list = arguments.text("--history")) {
    sequence.start = within("--history", [&] { return parse_history(*list, layout); });
  }
  return sequence;
}

/// Calls `use(first token, row ids)` for one piece of the sequence after another.
template <typename Use>
void hash_in_pieces(const Source& source, const Sequence& sequence, const Use& use) {
  const std::size_t per_token = source.hasher.layout().ids_per_token();
  const std::size_t values = source.model ? source.model->values_per_token() : per_token;
  const std::size_t piece = std::clamp<std::size_t>(most_piece_values / values, 1, most_piece_tokens);
  EngramHistory history = sequence.start;
  std::vector<std::uint32_t> row_ids;
  for (std::size_t first = 0; first < sequence.tokens.size(); first += piece) {
    const std::size_t count = std::min(piece, sequence.tokens.size() - first);
    const auto mask =
        sequence.mask.empty() ? std::span<const std::uint8_t>() : std::span(&sequence.mask[first], count);
    row_ids.resize(count * per_token);
    take(source.hasher.hash(history, {&sequence.tokens[first], count}, row_ids, mask));
    use(first, std::span<const std::uint32_t>(row_ids));
  }
}

/// Includes the shards that hold no table.
std::vector<std::string> input_paths(const Arguments& arguments) {
  std::vector<std::string> paths = arguments.all("--tokens");
  const GgufFile file = take(GgufFile::open(model_path(arguments)));
  paths.insert(paths.end(), file.shard_paths().begin(), file.shard_paths().end());
  return paths;
}

/// With `-o`, the rows go to `writer`, which is left to be committed.
void read_rows(const Arguments& arguments, const Source& source, const Sequence& sequence,
               std::optional<FloatWriter>& writer) {
  const EngramModel& model = *source.model;
  if (const auto path = output_path(arguments, input_paths(arguments))) {
    writer.emplace(*path, std::vector<std::uint64_t>{sequence.tokens.size(), model.layout().layers,
                                                     model.layout().columns(), model.width()});
  }

  const auto executor = make_executor(arguments);
  Progress progress("Reading rows");
  std::vector<float> values;
  hash_in_pieces(source, sequence, [&](std::size_t first, std::span<const std::uint32_t> row_ids) {
    progress.update(first, sequence.tokens.size());
    values.resize(row_ids.size() * model.width());
    take(model.read(row_ids, values, executor.get()));
    if (writer) writer->write(values);
  });
}

/// The line of JSON grows with the input, so it is written in parts.
void print_json(const Source& source, const Sequence& sequence, std::span<const std::int32_t> history) {
  const std::size_t per_token = source.hasher.layout().ids_per_token();
  print_part("{\"row_ids\": [");
  hash_in_pieces(source, sequence, [&](std::size_t first, std::span<const std::uint32_t> row_ids) {
    for (std::size_t i = 0; i < row_ids.size(); i += per_token) {
      print_part(formatted("{}{}", first + i > 0 ? ", " : "", json_text(row_ids.subspan(i, per_token))));
    }
  });
  print(formatted("], \"history\": {}}}", json_text(history)));
}

/// A line for each token, layer and order. Widths are known beforehand, so lines are printed as they come.
void print_table(const Source& source, const Sequence& sequence) {
  const EngramLayout& layout = source.hasher.layout();
  const std::size_t id_width =
      std::to_string(*std::max_element(layout.rows.begin(), layout.rows.end()) - 1).size();
  const std::size_t token_width = std::max<std::size_t>(5, std::to_string(layout.vocab_size - 1).size());
  const auto print_line = [&](auto position, auto token, auto layer, auto order, std::string_view rest) {
    print(formatted("{:>8}  {:>{}}  {:>5}  {:>5}  {}", position, token, token_width, layer, order, rest));
  };
  print_line("position", "token", "layer", "order", "row of each head");
  hash_in_pieces(source, sequence, [&](std::size_t first, std::span<const std::uint32_t> row_ids) {
    for (std::size_t i = 0; i < row_ids.size(); i += layout.heads) {
      const std::size_t position = first + i / layout.ids_per_token();
      std::vector<std::string> cells;
      for (const std::uint32_t id : row_ids.subspan(i, layout.heads))
        cells.push_back(formatted("{:>{}}", id, id_width));
      if (!sequence.mask.empty() && sequence.mask[position] == 0) cells.emplace_back(" dead");
      print_line(position, sequence.tokens[position], source.layer_ids[i / layout.columns() % layout.layers],
                 2 + i % layout.columns() / layout.heads, joined(cells, " "));
    }
  });
}

void print_results(const Arguments& arguments, const Source& source, const Sequence& sequence,
                   const EngramHistory& end) {
  if (output_is_standard(arguments)) return;
  const EngramLayout& layout = source.hasher.layout();
  const auto history = std::span<const std::int32_t>(end.ids).first(layout.max_order - 1);
  if (arguments.has("--json")) return print_json(source, sequence, history);
  print_table(source, sequence);
  print(formatted("history: {}", json_text(history)));
  if (arguments.has("--read")) {
    print(formatted("read {} rows of {} values", sequence.tokens.size() * layout.ids_per_token(),
                    source.model->width()));
  }
}

int run_hash(const Arguments& arguments) {
  check_usage(arguments);
  const Source source = open_source(arguments);
  const Sequence sequence = read_sequence(arguments, source.hasher.layout());

  // Whatever can fail comes before the first line of results.
  EngramHistory end = sequence.start;
  within(input_name(arguments.text("--tokens").value_or("")),
         [&] { take(source.hasher.advance(end, sequence.tokens, sequence.mask)); });
  std::optional<FloatWriter> writer;
  if (arguments.has("--read")) read_rows(arguments, source, sequence, writer);
  if (!arguments.has("--model") && !arguments.has("--layout")) {
    note("Using DeepSeek V4.1's constants, and taking the ids as already compressed.");
  }
  const auto print_all = before_commit([&] { print_results(arguments, source, sequence, end); });
  writer ? writer->commit(print_all) : print_all();
  return 0;
}

const Registration hash_command({
    .name = "hash",
    .summary = "Turn tokens into rows of a model's Engram tables",
    .usage = "[--model FILE.gguf | --layout FILE.json] (ID... | --tokens FILE) [options]",
    .details = "With neither --model nor --layout it uses DeepSeek V4.1's constants, and takes the ids as\n"
               "already compressed.",
    .example = "llmcore hash --model tests/fixtures/engram/tiny.gguf 38 6 21 --read -o rows.npy",
    .most_operands = any_number,
    .options = {{"--model", "FILE", "A GGUF model with Engram layers, or any shard of one"},
                {"--layout", "FILE", "The constants of the hash, as JSON"},
                {"--tokens", "FILE", "A list of ids, or binary ids in a .u16, .u32 or .npy file"},
                {"--mask", "LIST", "A byte for each token, 0 for dead"},
                {"--history", "LIST", "Compressed ids, newest first, -1 for dead, as in --history=7,-1,-1"},
                {"--read", "", "Also fetch and decode the rows from the model"},
                {"--io", "MODE", "How to fetch them: direct (the default), pread or page-cache"},
                output_option("Write the rows as [token][layer][column][width] floats"),
                json_option,
                backend_option,
                threads_option},
    .run = run_hash,
});

}  // namespace
}  // namespace llmcore::cli
