#include <algorithm>
#include <cerrno>

#include "base/error.hpp"
#include "draft_support.hpp"
#include "io/system/os.hpp"
#include "io/system/path.hpp"
#include "llmcore/draft/builder.hpp"
#include "support/ids.hpp"
#include "support/options.hpp"
#include "text_ids.hpp"
#include "tokenizer/model_tokenizer.hpp"

namespace llmcore::cli {
namespace {

/// Beside the table unless TMPDIR says otherwise, because /tmp is often memory itself.
std::string spill_directory(const std::string& output) {
  if (output == "-" || os::environment_variable("TMPDIR")) return {};
  const os::Status status = os::status_of(output);
  if (status.kind == os::Status::Kind::other) return {};
  // A loop of links cannot be followed, and is reported when the table is written.
  const bool can_follow = status.error == 0 || os::errno_of(status.error) == ENOENT;
  return parent_of(os::absolute_path(can_follow ? os::follow_links(output) : output));
}

/// With `--model`, the vocabulary size may still be 0.
DraftBuilderOptions builder_options(const Arguments& arguments) {
  const auto vocabulary = arguments.integer("--vocab", 1, INT32_MAX);
  if (!vocabulary && !arguments.has("--model"))
    wrong_usage("--vocab or --model is required, for the size of the vocabulary");
  const auto format = arguments.choice<DraftTableFormat>(
      "--format", {{"native", DraftTableFormat::native}, {"ember", DraftTableFormat::ember}});
  DraftBuilderOptions options{.vocab_size = vocabulary.value_or(0),
                              .format = format.value_or(DraftTableFormat::native),
                              .orders = arguments.integer("--orders", 1, max_draft_orders),
                              .min_count = arguments.integer("--min-count"),
                              .min_confidence = arguments.number("--min-conf", 0, 1),
                              .prune = !arguments.has("--no-prune"),
                              .one_follower = arguments.has("--one-follower")};
  options.memory_limit = arguments.size("--memory").value_or(options.memory_limit);
  if (options.memory_limit == 0) wrong_usage("--memory: expected a size such as 64M or 2G, got 0");
  return options;
}

/// Gives one stream to the builder. With a separator, its documents are prompts and replies in turn.
class StreamFeeder {
 public:
  StreamFeeder(DraftBuilder& builder, std::optional<std::int32_t> separator)
      : builder_(builder), separator_(separator), in_prompt_(separator.has_value()) {}

  void feed(std::span<const std::int32_t> piece) {
    while (!piece.empty()) {
      const auto found = separator_ ? std::find(piece.begin(), piece.end(), *separator_) : piece.end();
      const bool ends_document = found != piece.end();
      const std::span part(piece.begin(), ends_document ? found + 1 : found);
      take(in_prompt_ ? builder_.add_context(part) : builder_.add(part));
      if (ends_document) in_prompt_ = !in_prompt_;
      piece = piece.subspan(part.size());
    }
  }

 private:
  DraftBuilder& builder_;
  std::optional<std::int32_t> separator_;
  bool in_prompt_;
};

/// Whether a text that starts with `ids` is more likely a list of ids, as `tokenize -o` writes.
bool spells_numbers(std::span<const std::int32_t> ids, const Tokenizer& tokenizer) {
  return std::all_of(ids.begin(), ids.end(), [&](std::int32_t id) {
    return tokenizer.text_of(id).find_first_not_of("0123456789,[] \t\r\n") == std::string_view::npos;
  });
}

/// `Reader` is an `IdReader`, or a `TextIdReader` of `tokenizer`. Returns the number of tokens.
template <typename Reader>
std::uint64_t add_stream(DraftBuilder& builder, Reader&& reader, std::optional<std::int32_t> separator,
                         const Tokenizer* tokenizer = nullptr) {
  Progress progress(formatted("Reading {}", printable(reader.name())));
  StreamFeeder feeder(builder, separator);
  std::uint64_t count = 0;
  for (auto piece = reader.next_piece(); !piece.empty(); piece = reader.next_piece()) {
    if (count == 0 && tokenizer && spells_numbers(piece, *tokenizer)) {
      note(
          formatted("{} starts with nothing but numbers, and is read as text; for a list of ids, give "
                    "--vocab instead of --model",
                    printable(reader.name())));
    }
    within(reader.name(), [&] { feeder.feed(piece); });
    count += piece.size();
    progress.update(reader.bytes_read(), reader.total_bytes());
  }
  take(builder.end_stream());
  if (count == 0) note(formatted("{} has no tokens", printable(reader.name())));
  return count;
}

bool holds_binary_ids(const std::string& path) {
  return has_extension(path, ".u16") || has_extension(path, ".u32") || has_extension(path, ".npy");
}

/// The tokenizer of `--model`, which settles the vocabulary size.
std::optional<Tokenizer> open_model(const Arguments& arguments, DraftBuilderOptions& options) {
  const auto model = arguments.text("--model");
  if (!model) return std::nullopt;
  Tokenizer tokenizer = open_tokenizer(*model);
  if (options.vocab_size != 0 && options.vocab_size != tokenizer.vocab_size()) {
    fail(ErrorCode::invalid_argument, "--vocab is {}, but the vocabulary of {} has {} ids",
         options.vocab_size, printable(*model), tokenizer.vocab_size());
  }
  options.vocab_size = tokenizer.vocab_size();
  return tokenizer;
}

int run_draft_build(const Arguments& arguments) {
  DraftBuilderOptions options = builder_options(arguments);
  std::vector<std::string> inputs = arguments.operands();
  const bool special = arguments.has("--special");
  if (const auto model = arguments.text("--model")) {
    if (*model == "-" && std::count(inputs.begin(), inputs.end(), "-") != 0)
      wrong_usage("--model and a text cannot both read standard input");
    for (std::string& path : model_paths(*model)) inputs.push_back(std::move(path));
  } else if (special) {
    wrong_usage("--special needs --model");
  }
  const auto output = output_path(arguments, inputs);
  if (!output) wrong_usage("-o is required: the table to write");
  std::optional<std::int32_t> separator;
  if (const auto id = arguments.integer("--separator", 0, INT32_MAX))
    separator = static_cast<std::int32_t>(*id);
  if (separator.has_value() != arguments.has("--paired")) wrong_usage("--paired and --separator go together");

  const std::optional<Tokenizer> tokenizer = open_model(arguments, options);
  const IdRange range = corpus_ids(options.vocab_size, options.format);
  TableOutput table(*output);
  std::uint64_t tokens = 0;
  {
    Progress progress("Counting");
    options.executor = make_executor(arguments);
    options.temporary_directory = spill_directory(*output);
    options.progress = shown_on(progress);
    DraftBuilder builder = take(DraftBuilder::create(std::move(options)));
    for (const std::string& path : arguments.operands()) {
      tokens += tokenizer && !holds_binary_ids(path)
                    ? add_stream(builder, TextIdReader(*tokenizer, path, special), separator, &*tokenizer)
                    : add_stream(builder, IdReader(path, range), separator);
    }
    take(builder.write(table.sink()));
  }
  table.commit(arguments, tokens, "tokens");
  return 0;
}

const Registration draft_build_command({
    .name = "draft build",
    .summary = "Build a draft table from text or streams of token ids",
    .usage = "STREAM... --vocab N -o TABLE [options]\nTEXT... --model MODEL -o TABLE [options]",
    .details =
        "A stream is a .u16, .u32 or .npy file, or a list of ids. Contexts never cross from one stream to "
        "the next.\n"
        "With --model, every file is text unless its name ends in .u16, .u32 or .npy.\n"
        "What does not fit in --memory goes to nameless files beside the table, or in TMPDIR if that is set.",
    .example = "llmcore draft build tests/fixtures/draft/stream.u16 --vocab 50257 -o table.bin",
    .least_operands = 1,
    .most_operands = any_number,
    .options = {{"--vocab", "N", "The size of the vocabulary"},
                {"--model", "MODEL", "The model whose tokenizer reads the texts"},
                special_option,
                output_option("The table to write"),
                {"--format", "NAME", "native (the default), or ember for EMBERDT1 with its 16-bit ids"},
                {"--memory", "SIZE", "Working memory, such as 64M or 2G (default: 1G)"},
                {"--orders", "N", "The longest context, 1 to 8 (default: 6; ember: 4)"},
                {"--min-count", "N", "Keep contexts seen at least N times (default: 2; ember: 8)"},
                {"--min-conf", "P",
                 "Keep contexts whose commonest follower has this share (default: 0; ember: 0.1)"},
                {"--no-prune", "", "Keep the redundant contexts of an ember table of up to 4 orders"},
                {"--one-follower", "",
                 "Keep one follower of a context, not four: half the size, and worse for trees"},
                {"--paired", "",
                 "Documents are prompts and replies in turn; learn to predict only the replies"},
                {"--separator", "ID", "The id that ends a document, for --paired"},
                threads_option,
                json_option},
    .run = run_draft_build,
});

}  // namespace
}  // namespace llmcore::cli
