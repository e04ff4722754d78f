#include "targets.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/error.hpp"
#include "base/xxhash.hpp"
#include "engram/owned_layout.hpp"
#include "llmcore/llmcore.hpp"
#include "support/checkpoint_builder.hpp"
#include "support/files.hpp"
#include "support/gguf_builder.hpp"
#include "support/locations.hpp"
#include "support/random_layout.hpp"
#include "support/random_matrix.hpp"
#include "support/random_model.hpp"
#ifdef LLMCORE_FUZZ_TOKENIZERS
#include "support/tokenizer_files.hpp"
#include "tokenizer/readers.hpp"
#include "tokenizer/tokenizer.hpp"
#endif

namespace llmcore::test {
namespace {

using Bytes = std::span<const std::byte>;
using Seeds = std::vector<std::string>;

/// Any result will do, as long as the call returns.
template <typename T>
void attempt(const Result<T>&) {}

/// The backend has to agree with the reference walker, prepared and in place.
void use_matrix(const MatrixView& view) {
  static const Backend backend = take(Backend::cpu());
  constexpr std::size_t most = 1 << 16;
  if (view.rows > most || view.columns > most || view.rows * view.columns > most) return;
  const std::vector<float> expected = reference_values(view);
  for (const Matrix& matrix : {take(backend.in_place(view)), take(backend.prepare(view))}) {
    std::vector<float> values(expected.size()), input(view.columns, 1), output(view.rows);
    take(backend.decode(matrix, values));
    const auto same = [](float a, float b) {
      return std::memcmp(&a, &b, sizeof a) == 0 || (a != a && b != b);
    };
    if (!std::equal(values.begin(), values.end(), expected.begin(), same)) std::abort();
    for (const Precision precision : {Precision::exact, Precision::high, Precision::fast}) {
      attempt(backend.matmul(matrix, input, output, precision));
    }
  }
}

template <typename File>
void use_tensors(const File& file) {
  for (const auto& tensor : file.tensors().first(std::min<std::size_t>(file.tensors().size(), 8))) {
    if (const auto view = file.matrix(tensor.name)) use_matrix(*view);
  }
}

bool run_gguf(Bytes bytes) {
  const auto file = GgufFile::from_bytes(bytes);
  if (!file) return false;
  for (const GgufValue& value : file->metadata()) {
    attempt(value.as<std::vector<std::string>>());
    attempt(value.as<std::vector<std::uint32_t>>());
    attempt(value.as<double>());
    attempt(value.items(16));
  }
  use_tensors(*file);
  return true;
}

Seeds gguf_seeds() {
  Seeds seeds;
  for (const NamedFormat& named : named_formats()) {
    if (!named.ggml_id) continue;
    const std::size_t columns = named.format.block_elements();
    seeds.push_back(GgufBuilder()
                        .align(8)
                        .key("words", std::vector<std::string>{"a", "bc"})
                        .key("nested", std::vector<std::vector<std::uint32_t>>{{1, 2}, {}})
                        .tensor("w", {columns, 2}, *named.ggml_id,
                                as_text(random_matrix(named.format, 2, columns, 1).view().bytes))
                        .bytes());
  }
  return seeds;
}

/// A safetensors file in a form whose header can change its length: the header, a zero byte and the data.
std::string without_length(const std::string& file) {
  std::uint64_t length = 0;
  std::memcpy(&length, file.data(), sizeof length);
  return file.substr(sizeof length).insert(length, 1, '\0');
}

/// The file for such a form. Any other input stays as it is. Its memory ends where it does, for ASan.
std::vector<std::byte> with_length(Bytes bytes) {
  std::string file(as_text(bytes));
  if (const std::uint64_t length = file.find('\0'); file.starts_with("{\"") && length != file.npos) {
    file = GgufBuilder::encoded(length) + file.erase(length, 1);
  }
  return {bytes_of(file).begin(), bytes_of(file).end()};
}

bool run_safetensors(Bytes input) {
  const std::vector<std::byte> bytes = with_length(input);
  const auto file = SafetensorsFile::from_bytes(bytes);
  if (file) use_tensors(*file);
  return file.ok();
}

Seeds safetensors_seeds() {
  const std::string header =
      R"({"__metadata__":{"a":"b"},"w":{"dtype":"F16","shape":[2,3],"data_offsets":[0,12]},)"
      R"("v":{"dtype":"I8","shape":[4],"data_offsets":[12,16]}})";
  const std::string file = GgufBuilder::encoded(header) + "0123456789abcdef";
  return {file, without_length(file)};
}

/// The backend has to agree with the reference decoder, but for the sign of a zero.
void use_composite(const CompositeView& view) {
  static const Backend backend = take(Backend::cpu());
  constexpr std::size_t most = 1 << 14;
  if (view.rows > most || view.columns > most || view.rows * view.columns > most) return;
  std::vector<float> expected(view.rows * view.columns), direct = expected, prepared = expected;
  take(decode_composite(view, expected));
  take(backend.decode_composite(view, direct));
  const Matrix matrix = take(backend.prepare_composite(view));
  take(backend.decode(matrix, prepared));
  const auto same = [](float a, float b) { return a == b || (a != a && b != b); };
  if (!std::ranges::equal(direct, expected, same) || !std::ranges::equal(prepared, expected, same))
    std::abort();
  std::vector<float> input(view.columns, 1), output(view.rows);
  for (const Precision precision : {Precision::exact, Precision::high, Precision::fast})
    attempt(backend.matmul(matrix, input, output, precision));
}

/// A config, a line break, and a safetensors file without its length.
bool run_checkpoint(Bytes bytes) {
  static const TemporaryFolder folder;
  const std::size_t line = std::min(as_text(bytes).find('\n'), bytes.size());
  folder.write("config.json", as_text(bytes.first(line)));
  folder.write("model.safetensors", as_text(with_length(bytes.subspan(std::min(line + 1, bytes.size())))));
  const auto file = TensorFile::open(folder.path());
  if (!file) return false;
  for (const StoredTensor& tensor : file->tensors().first(std::min<std::size_t>(file->tensors().size(), 8))) {
    attempt(file->for_each_piece(tensor.name, {0, 1}, [](const MatrixView&) {}));
    if (const auto view = file->composite(tensor.name)) use_composite(*view);
  }
  return true;
}

Seeds checkpoint_seeds() {
  Seeds seeds;
  for (const char* name :
       {"awq-gemm-g32", "bnb-int8", "bnb-nf4-straddle", "ct-int4-asym", "ct-nvfp4", "ct-old-int4-gidx",
        "fp8-block-ue8m0", "gptoss-mxfp4", "gptq-v1-3bit", "mlx-mixed", "modelopt-nvfp4"}) {
    const CheckpointBuilder builder(name);
    seeds.push_back(builder.config + '\n' + without_length(CheckpointBuilder::file_of(builder.tensors)));
  }
  return seeds;
}

/// A host's own description: a byte for each field, and then the bytes that all its parts share.
bool run_composite(Bytes bytes) {
  constexpr std::size_t fields = 80;
  if (bytes.size() < fields) return false;
  std::size_t at = 0;
  const auto next = [&] { return static_cast<std::uint8_t>(bytes[at++]); };
  const auto part = [&] {
    constexpr NumberLayout floats[] = {numbers::f16,  numbers::bf16, numbers::f32,
                                       numbers::e4m3, numbers::e8m0, numbers::e2m1};
    const unsigned kind = next();
    CompositePart result{.bytes = bytes.subspan(fields),
                         .number = kind < 64    ? numbers::unsigned_integer(kind)
                                   : kind < 128 ? numbers::signed_integer(kind - 63)
                                                : floats[kind % std::size(floats)],
                         .bias = static_cast<std::int8_t>(next()),
                         .codebook = bytes.last(std::min<std::size_t>(4 * next(), bytes.size())),
                         .tile_rows = next(),
                         .tile_columns = next(),
                         .streams = CompositePart::Streams{next()},
                         .stream_stride = next(),
                         .word_stride = next(),
                         .matrix_stride = next(),
                         .crosses_words = next() % 2 == 0,
                         .word_addend = next() / 128U,
                         .item_addend = next() / 128U};
    std::swap(result.order[0], result.order[next() % 8]);
    return result;
  };
  CompositeView view{
      .rows = next(), .columns = next(), .matrices = next(), .codes = part(), .scales = part()};
  view.groups = next();
  for (auto* optional : {&view.zeros, &view.minimums, &view.outer_scales, &view.group_of_column}) {
    if (next() != 0 && !(optional == &view.minimums && view.zeros)) *optional = part();
  }
  if (!validate_composite(view)) return false;
  use_composite(view);
  return true;
}

/// 8 rows of 40 nibbles, with an F16 scale and a zero for each 16.
Seeds composite_seeds() {
  std::string seed = raw_bytes(std::vector<std::uint8_t>{8, 40,  1, 4, 0, 0,  1, 1, 0, 20, 4, 0, 0, 0, 0,
                                                         0, 132, 0, 0, 1, 16, 0, 6, 4, 0,  0, 0, 0, 0, 0,
                                                         1, 4,   0, 0, 1, 16, 1, 4, 4, 0,  0, 0, 0, 0});
  seed.resize(80);
  return {seed + std::string(as_text(random_bits_matrix(numbers::f32, 1, 40, 1).bytes))};
}

bool run_sentence_model(Bytes bytes) {
  const auto model = SentenceModel::load(with_length(bytes));
  if (!model) return false;
  attempt(model->score_sentences("a 模型", {"bc", "b", ""}));
  attempt(model->next_log_probabilities("abc"));
  if (auto scorer = Scorer::create(*model, {.rules = ScoreRules::typing()})) {
    const std::int32_t ids[] = {0, 1, 0};
    std::int32_t best[2];
    attempt(scorer->best_next(ids, best));
  }
  return true;
}

Seeds sentence_model_seeds() {
  SentenceModelConfig small{.vocab_size = 5, .layers = 1, .heads = 1, .width = 2, .context_length = 4};
  const std::string plain = random_model(small).bytes();
  small.gelu_tanh = small.self_normalized = true;
  small.context_chars = 2;
  return {without_length(plain), without_length(random_model(small).bytes()),
          contents_of(fixture_path("scorer/odd-int8.safetensors")),
          contents_of(fixture_path("scorer/odd-f16.safetensors"))};
}

bool run_layout(Bytes bytes) {
  const auto format = layout_from_json(as_text(bytes));
  if (!format) return false;
  if (!(take(layout_from_json(take(layout_to_json(*format)))) == *format)) std::abort();
  const std::size_t columns = format->block_elements();
  std::vector<std::byte> blocks(*format->matrix_bytes(2, columns));
  Random(bytes.size()).fill(blocks);
  use_matrix({*format, 2, columns, blocks});
  attempt(encode(*format, 2, columns, gaussian_values(2 * columns, 1), blocks));
  return true;
}

Seeds layout_seeds() {
  Seeds seeds;
  for (const NamedFormat& named : named_formats()) {
    if (named.format.layout()) seeds.push_back(take(layout_to_json(named.format)));
  }
  for (std::uint64_t seed = 0; seed < 8; ++seed) seeds.push_back(take(layout_to_json(random_layout(seed))));
  return seeds;
}

/// The row ids of a few tokens, or none if the layout refuses them.
std::vector<std::uint32_t> hash_some(const EngramHasher& hasher) {
  EngramHistory history;
  const std::int32_t tokens[] = {0, static_cast<std::int32_t>(hasher.layout().vocab_size - 1), 0};
  std::vector<std::uint32_t> row_ids(std::size(tokens) * hasher.layout().ids_per_token());
  return hasher.hash(history, tokens, row_ids) ? row_ids : std::vector<std::uint32_t>{};
}

/// The SIMD hash has to agree with the scalar one.
bool run_engram_layout(Bytes bytes) {
  const auto owned = guarded("", [&] { return engram::layout_from_json(Json::parse(as_text(bytes))); });
  if (!owned) return false;
  const EngramLayout layout = owned->view();
  if (hash_some(take(EngramHasher::create(layout))) !=
      hash_some(take(EngramHasher::create_header_only(layout)))) {
    std::abort();
  }
  return true;
}

bool run_engram(Bytes bytes) {
  if (as_text(bytes).starts_with('{')) return run_engram_layout(bytes);
  static const TemporaryFolder folder;
  const auto model =
      EngramModel::open(folder.write("model.gguf", as_text(bytes)), {.io = EngramIo::page_cache});
  if (!model) return false;
  const std::vector<std::uint32_t> row_ids = hash_some(model->hasher());
  if (row_ids.size() * model->width() > 1 << 22) return true;
  std::vector<float> values(row_ids.size() * model->width());
  attempt(model->read(row_ids, values));
  return true;
}

/// One layer of five rows in each convention, so that most of a seed is metadata.
Seeds engram_seeds() {
  using Narrow = std::vector<std::uint32_t>;
  using Wide = std::vector<std::uint64_t>;
  const std::string rows = std::string(as_text(random_matrix(layouts::q4_0, 5, 32, 1).bytes));
  const GgufBuilder engram = GgufBuilder()
                                 .key("general.architecture", "a")
                                 .key("a.engram.layer_ids", Narrow{1})
                                 .key("a.engram.max_ngram_size", 2U)
                                 .key("a.engram.head_count", 2U)
                                 .key("a.engram.multipliers", Wide{3, 5})
                                 .key("a.engram.primes", Narrow{2, 3})
                                 .key("a.engram.token_map", Narrow{0, 2, 1})
                                 .key("a.engram.pad_id", 1U);
  return {
      GgufBuilder(engram)
          .key("a.engram.encoding", "e4m3_e8m0_32_row264")
          .key("a.engram.rows", Narrow{5})
          .key("a.engram.compressed_vocab_size", 3U)
          .tensor("blk.1.engram_embd.weight", {264, 5}, 24, std::string(264 * 5, 'x'))
          .bytes(),
      GgufBuilder(engram)
          .key("a.engram.key_length", 32U)
          .key("a.engram.offsets", Wide{0, 2})
          .tensor("blk.1.engram_embd.weight", {32, 5}, 2, rows)
          .bytes(),
      GgufBuilder()
          .key("general.architecture", "a")
          .key("a.ple.layers", Narrow{1})
          .key("a.ple.ngram_size", 2U)
          .key("a.ple.heads_per_ngram", 2U)
          .key("a.embedding_length_per_layer_input", 32U)
          .key("a.ple.layer_multipliers", Wide{3, 5})
          .key("a.ple.head_vocab_sizes", Wide{2, 3})
          .key("a.ple.head_offsets", Wide{0, 2})
          .key("a.engram.token_map", Narrow{0, 2, 1})
          .key("a.engram.pad_token_id", 2U)
          .tensor("per_layer_token_embd.weight", {32, 5}, 2, rows)
          .bytes(),
      R"({"vocab_size": 3, "compressed_vocab_size": 3, "pad_id": 1, "token_map": [0, 2, 1], "rows": [16000059],)"
      R"( "multipliers": [["76632096046245", 5]], "primes": [[2, 16000057]], "end_of_text_id": 2})"};
}

bool run_ember_table(Bytes bytes) {
  attempt(EmberView::from_bytes(bytes));
  const auto table = DraftTable::from_bytes(bytes);
  if (!table) return false;
  for (const auto& [mode, tree] :
       {std::pair{DraftMode::table, false}, {DraftMode::table, true}, {DraftMode::blend, true}}) {
    Drafter drafter =
        take(Drafter::create({.table = *table, .mode = mode, .max_tokens = 8, .theta = 0, .tree = tree}));
    for (std::int32_t token = 0; token < 24; ++token) {
      take(drafter.append(token * token % 7));
      take(drafter.draft());
    }
  }
  return true;
}

/// Mends the checksum, or nothing behind it would ever be reached.
bool run_native_table(Bytes bytes) {
  if (bytes.size() < 8 || bytes.size() % 8 != 0) return run_ember_table(bytes);
  std::vector<std::byte> sealed(bytes.begin(), bytes.end());
  const std::uint64_t value = XXH64(bytes.data(), bytes.size() - 8, 0);
  std::memcpy(&sealed[sealed.size() - 8], &value, 8);
  return run_ember_table(sealed);
}

template <DraftTableFormat format>
Seeds table_seeds() {
  DraftBuilder builder = take(DraftBuilder::create({.vocab_size = 9, .format = format, .min_count = 2}));
  std::vector<std::int32_t> corpus(60);
  for (std::size_t i = 0; i < corpus.size(); ++i) corpus[i] = static_cast<std::int32_t>(i * i % 7);
  take(builder.add(corpus));
  return {std::string(as_text(take(builder.build()).bytes()))};
}

#ifdef LLMCORE_FUZZ_TOKENIZERS
bool use_tokenizer(const auto& read_rules) {
  const auto tokenizer = guarded("", [&] { return cli::Tokenizer(read_rules()); });
  if (!tokenizer) return false;
  for (const bool special : {false, true}) {
    const auto ids = guarded("", [&] {
      return tokenizer->encode(" It's 2024 <s>e\u0301 the\r\n\n  \u4E16\U0001F9A9 <|im_end|><think> ",
                               {special});
    });
    for (const std::int32_t id : ids ? *ids : std::vector<std::int32_t>()) {
      if (static_cast<std::size_t>(id) >= tokenizer->vocab_size()) std::abort();
    }
  }
  return true;
}

bool run_tokenizer_json(Bytes bytes) {
  return use_tokenizer([&] { return cli::rules_from_json(Json::parse(as_text(bytes))); });
}

Seeds tokenizer_json_seeds() {
  Seeds seeds;
  for (const char* name : tokenizer_fixtures) seeds.push_back(contents_of(tokenizer_path(name)));
  return seeds;
}

bool run_tokenizer_gguf(Bytes bytes) {
  return use_tokenizer([&] { return cli::rules_from_gguf(take(GgufFile::from_bytes(bytes))); });
}

Seeds tokenizer_gguf_seeds() {
  return {gguf_tokenizer("qwen", "qwen2").bytes(), gguf_tokenizer("llama2").bytes()};
}
#endif

constexpr FuzzTarget targets[] = {
    {"gguf", run_gguf, gguf_seeds},
    {"safetensors", run_safetensors, safetensors_seeds},
    {"checkpoint", run_checkpoint, checkpoint_seeds},
    {"composite", run_composite, composite_seeds},
    {"sentence_model", run_sentence_model, sentence_model_seeds},
    {"layout", run_layout, layout_seeds},
    {"engram", run_engram, engram_seeds},
    {"ember_table", run_ember_table, table_seeds<DraftTableFormat::ember>},
    {"native_table", run_native_table, table_seeds<DraftTableFormat::native>},
#ifdef LLMCORE_FUZZ_TOKENIZERS
    {"tokenizer_json", run_tokenizer_json, tokenizer_json_seeds},
    {"tokenizer_gguf", run_tokenizer_gguf, tokenizer_gguf_seeds},
#endif
};

}  // namespace

std::span<const FuzzTarget> fuzz_targets() { return targets; }

}  // namespace llmcore::test
