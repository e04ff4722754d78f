#include "self_checks.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

#include "base/error.hpp"
#include "engram/backend_name.hpp"
#include "engram/owned_layout.hpp"
#include "engram/row_decoder.hpp"
#include "io/json.hpp"
#include "io/system/output_file.hpp"
#include "io/system/scratch_space.hpp"
#include "llmcore/draft/builder.hpp"
#include "llmcore/draft/drafter.hpp"
#include "llmcore/draft/table.hpp"
#include "llmcore/engram/hasher.hpp"
#include "llmcore/engram/row.hpp"
#include "llmcore/engram/table.hpp"
#include "llmcore/io/gguf.hpp"
#include "llmcore/io/layout_file.hpp"
#include "llmcore/quant/encode.hpp"
#include "llmcore/quant/layouts.hpp"
#include "sentence_models.hpp"

namespace llmcore::embedded {
std::span<const std::byte> golden_blocks();
std::span<const std::byte> golden_scores();
std::span<const std::byte> golden_hashes();
std::span<const std::byte> golden_engram_values();
std::span<const std::byte> golden_draft_table();
std::span<const std::byte> golden_drafts();
}  // namespace llmcore::embedded

namespace llmcore::cli {
namespace {

template <typename... Args>
void expect(bool holds, fmt::format_string<Args...> format, Args&&... arguments) {
  if (!holds) fail(ErrorCode::device, format, std::forward<Args>(arguments)...);
}

std::vector<Json> json_lines(std::span<const std::byte> file) {
  std::vector<Json> lines;
  for (std::string_view text = trimmed(as_text(file)); !text.empty();) {
    const std::string_view line = text.substr(0, text.find('\n'));
    lines.push_back(Json::parse(line));
    text = trimmed(text.substr(line.size()));
  }
  return lines;
}

bool is_cpu(const Backend& backend) { return backend.info().name.starts_with("cpu"); }

std::vector<float> reference_values(const MatrixView& view) {
  std::vector<float> values(view.rows * view.columns);
  take(decode(view, values));
  return values;
}

/// Values between -1 and 1 without a pattern that could hide a misplaced one.
std::vector<float> wave(std::size_t count) {
  std::vector<float> values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = static_cast<float>(std::sin(0.37 * i * i));
  return values;
}

std::vector<std::string> golden_types(const GgufFile& file) {
  return take(file.get<std::vector<std::string>>("golden.types"));
}

std::string check_decoding(const Backend& backend) {
  const GgufFile file = take(GgufFile::from_bytes(embedded::golden_blocks()));
  const std::vector<std::string> types = golden_types(file);
  for (const std::string& type : types) {
    const MatrixView view = take(file.matrix(type));
    const std::vector<float> expected = reference_values(take(file.matrix(type + ".expected")));
    for (const Matrix& matrix : {take(backend.in_place(view)), take(backend.prepare(view))}) {
      std::vector<float> values(expected.size());
      take(backend.decode(matrix, values));
      for (std::size_t i = 0; i < values.size(); ++i) {
        const bool same =
            std::bit_cast<std::uint32_t>(values[i]) == std::bit_cast<std::uint32_t>(expected[i]);
        // A GPU may flush a subnormal value or scale, and a code multiplies a scale by at most 128.
        const bool flushed = !is_cpu(backend) && values[i] == 0 && std::abs(expected[i]) < 0x1p-119f;
        expect(same || flushed, "{} value {} is {}, not {}", type, i, values[i], expected[i]);
      }
    }
  }
  return formatted("{} types have the golden bits", types.size());
}

/// The worst share of its bound that the error of a product takes, over forms, precisions and batches.
double product_error(const Backend& backend, const MatrixView& view) {
  const std::vector<float> weights = reference_values(view);
  constexpr std::pair<Precision, double> bounds[] = {
      {Precision::exact, 1e-5}, {Precision::high, 1e-3}, {Precision::fast, 1e-2}};
  double worst = 0;
  for (const Matrix& matrix : {take(backend.in_place(view)), take(backend.prepare(view))}) {
    for (const std::size_t count : {1, 33}) {
      const std::vector<float> input = wave(count * view.columns);
      std::vector<float> output(count * view.rows);
      for (const auto& [precision, bound] : bounds) {
        take(backend.matmul(matrix, input, output, precision));
        double errors = 0;
        double squares = 0;
        for (std::size_t i = 0; i < output.size(); ++i) {
          double sum = 0;
          for (std::size_t c = 0; c < view.columns; ++c) {
            const double term =
                double{weights[i % view.rows * view.columns + c]} * input[i / view.rows * view.columns + c];
            sum += term;
            squares += term * term;
          }
          errors += (output[i] - sum) * (output[i] - sum);
        }
        const double error = std::sqrt(errors / squares);
        expect(error <= bound, "{} at batch {} has an error of {:.2g}, over {}", view.format.name(), count,
               error, bound);
        worst = std::max(worst, error / bound);
      }
    }
  }
  return worst;
}

std::string check_products(const Backend& backend) {
  const GgufFile file = take(GgufFile::from_bytes(embedded::golden_blocks()));
  // A GPU compiles a pipeline for each case, so it gets one type of each kind.
  const std::vector<std::string> types =
      is_cpu(backend) ? golden_types(file) : std::vector<std::string>{"f16", "q5_0", "q4_K", "iq4_nl"};
  double worst = 0;
  for (const std::string& type : types) {
    // The later rows have extreme scales.
    MatrixView view = take(file.matrix(type));
    view.rows = 4;
    view.bytes = view.bytes.first(view.rows * view.format.row_bytes(view.columns));
    worst = std::max(worst, product_error(backend, view));
  }
  // Weights of this usual size give q6_K subnormal F16 scales, which some drivers would flush to zero.
  for (MatrixView view : {MatrixView{layouts::q8_2f, 37, 203}, MatrixView{layouts::q6_K, 4, 256}}) {
    std::vector<float> weights = wave(view.rows * view.columns);
    for (float& weight : weights) weight *= 0.05F;
    std::vector<std::byte> bytes(*view.format.matrix_bytes(view.rows, view.columns));
    take(encode(view.format, view.rows, view.columns, weights, bytes));
    view.bytes = bytes;
    worst = std::max(worst, product_error(backend, view));
  }
  return formatted("{} formats, at worst {:.0f}% of the allowed error", types.size() + 2, 100 * worst);
}

/// Each layout goes through its file, encodes a wave, and is decoded by the backend as by the walker.
std::string check_encoding(const Backend& backend) {
  std::size_t count = 0;
  for (const NamedFormat& named : named_formats()) {
    if (!named.format.layout()) continue;
    MatrixView view{take(layout_from_json(take(layout_to_json(named.format)))), 2, 256};
    expect(view.format == named.format, "{} changes in a layout file", named.name);
    const std::vector<float> values = wave(view.rows * view.columns);
    std::vector<std::byte> bytes(*view.format.matrix_bytes(view.rows, view.columns));
    take(encode(view.format, view.rows, view.columns, values, bytes));
    view.bytes = bytes;
    std::vector<float> decoded(values.size());
    take(backend.decode(view, decoded));
    expect(decoded == reference_values(view), "{} decodes unlike the walker", named.name);
    double errors = 0;
    for (std::size_t i = 0; i < values.size(); ++i) errors += std::pow(decoded[i] - values[i], 2);
    // Rounding to an even grid from -1 to 1 misses by at most half a step.
    const double half_step = 1.0 / ((1 << named.format.layout()->element.number.bits()) - 1);
    expect(std::sqrt(errors / values.size()) <= half_step, "{} loses too much", named.name);
    ++count;
  }
  return formatted("{} layouts within half a step", count);
}

std::string check_scorer(const Backend& backend) {
  const SentenceModel model = load_demo_model({.backend = backend});
  double worst = 0;
  std::size_t count = 0;
  std::vector<Json> lines = json_lines(embedded::golden_scores());
  // A GPU may be a software one, which takes seconds a line.
  if (!is_cpu(backend)) lines.erase(lines.begin() + 2, lines.end());
  for (const Json& line : lines) {
    std::vector<std::string> texts;
    for (const Json& text : line["texts"].items()) texts.push_back(text.string());
    const std::vector<double> scores = take(model.score_sentences(line["context"].string(), texts));
    for (std::size_t i = 0; i < scores.size(); ++i, ++count) {
      const double expected = line["scores"].at(i).number();
      expect(std::abs(scores[i] - expected) <= 0.01, "{} scores {}, not {}", quoted(texts[i]), scores[i],
             expected);
      worst = std::max(worst, std::abs(scores[i] - expected));
    }
  }
  return formatted("{} texts within {:.2g} nats", count, worst);
}

std::string check_engram_hash(const Backend& backend) {
  const Json golden = Json::parse(as_text(embedded::golden_hashes()));
  const engram::OwnedLayout layout = engram::layout_from_json(golden["layout"]);
  const EngramHasher hasher = take(EngramHasher::create(layout.view(), backend.info().name));
  for (const Json& sample : golden["cases"].items()) {
    const auto tokens = sample["tokens"].integers<std::int32_t>();
    const auto mask =
        sample.find("mask") ? sample["mask"].integers<std::uint8_t>() : std::vector<std::uint8_t>();
    const auto before = sample["history_in"].integers<std::int32_t>();
    EngramHistory history;
    std::copy(before.begin(), before.end(), history.ids.begin());
    std::vector<std::uint32_t> ids(tokens.size() * hasher.layout().ids_per_token());
    const bool accepted = hasher.hash(history, tokens, ids, mask).ok();
    std::vector<std::uint32_t> expected;
    for (const Json& token :
         accepted&& sample.find("row_ids") ? sample["row_ids"].items() : std::vector<Json>()) {
      for (const std::uint32_t id : token.integers<std::uint32_t>()) expected.push_back(id);
    }
    expect(accepted == sample["ok"].boolean() && (!accepted || ids == expected), "case {} differs",
           sample["name"].string());
  }
  return formatted("{} golden cases", golden["cases"].size());
}

std::string check_engram_rows(const Backend& backend) {
  constexpr std::uint16_t invalid = 0xFFFF;
  const engram::RowDecoder decoder(std::nullopt, EngramRow::width,
                                   engram::isa_of_backend(backend.info().name));
  for (std::size_t scale = 0; scale < 255; ++scale) {
    std::uint16_t expected[EngramRow::width];
    std::memcpy(expected, &embedded::golden_engram_values()[scale * sizeof expected], sizeof expected);
    std::vector<std::byte> row(EngramRow::bytes, static_cast<std::byte>(scale));
    for (std::size_t code = 0; code < EngramRow::width; ++code) {
      row[code] = static_cast<std::byte>(expected[code] == invalid ? 0 : code);
      if (expected[code] == invalid) expected[code] = 0;
    }
    float values[EngramRow::width];
    expect(decoder.decode(row.data(), values), "a valid row with scale {} is refused", scale);
    for (std::size_t code = 0; code < EngramRow::width; ++code) {
      expect(std::bit_cast<std::uint32_t>(values[code]) == std::uint32_t{expected[code]} << 16,
             "code {} with scale {} gives {}", code, scale, values[code]);
    }
  }
  return "every valid pair of code and scale";
}

/// Reading past the page cache depends on the kernel and the file system, so this uses a real file.
std::string check_engram_reads(const Backend& backend) {
  constexpr std::size_t rows = 64, width = 70;
  const std::vector<float> stored = wave(rows * width);
  const Result<Descriptor> file = guarded("", [&] {
    Descriptor scratch = create_scratch_file();
    OutputFile writer(scratch.path());
    writer.write(std::as_bytes(std::span(stored)));
    writer.commit();
    return scratch;
  });
  if (!file) return formatted("skipped: {}", file.error().message);
  const std::uint32_t ids[] = {63, 0, 14, 14, 29};
  bool direct = false;
  for (const EngramIo io : {EngramIo::direct, EngramIo::pread, EngramIo::page_cache}) {
    const EngramTable table =
        take(EngramTable::open({.path = file->path(), .rows = rows, .width = width, .format = numbers::f32},
                               {.io = io, .backend = backend.info().name}));
    std::vector<float> values(std::size(ids) * width);
    take(table.read(ids, values));
    for (std::size_t i = 0; i < values.size(); ++i)
      expect(values[i] == stored[ids[i / width] * width + i % width], "row {} differs", ids[i / width]);
    direct = direct || table.io() == EngramIo::direct;
  }
  return formatted("a temporary file, {} direct I/O", direct ? "with and without" : "which has no");
}

std::string check_drafts(const Backend&) {
  const DraftTable table = take(DraftTable::from_bytes(embedded::golden_draft_table()));
  std::size_t count = 0;
  for (const Json& query : json_lines(embedded::golden_drafts())) {
    if (query["table"].string() != "o4-pruned.bin") continue;
    std::vector<std::int32_t> draft(std::max(0, query["k"].integer<int>()));
    draft.resize(
        take(table.draft(query["history"].integers<std::int32_t>(), draft, query["theta"].number())));
    expect(draft == query["draft"].integers<std::int32_t>(), "{} drafts {}", query.text(), json_text(draft));
    ++count;
  }
  return formatted("{} golden queries", count);
}

/// A table of a cycle must continue it, and so must a drafter that has only seen it go round.
std::string check_drafter(const Backend&) {
  constexpr std::size_t period = 7, length = 100 * period;
  std::vector<std::int32_t> cycle(length + period);
  for (std::size_t i = 0; i < cycle.size(); ++i) cycle[i] = static_cast<std::int32_t>(i % period * 9000);
  for (const DraftTableFormat format : {DraftTableFormat::native, DraftTableFormat::ember}) {
    DraftBuilder builder = take(DraftBuilder::create({.vocab_size = 60000, .format = format}));
    take(builder.add(cycle));
    for (const DraftMode mode : {DraftMode::table, DraftMode::lookup, DraftMode::blend}) {
      Drafter drafter =
          take(Drafter::create({.table = take(builder.build()), .mode = mode, .max_tokens = period}));
      take(drafter.append(std::span(cycle).first(length)));
      const std::span<const std::int32_t> draft = take(drafter.draft()).tokens;
      expect(std::equal(draft.begin(), draft.end(), cycle.begin() + length, cycle.end()),
             "a cycle goes on as {}", json_text(draft));
    }
  }
  return "tables built in both formats";
}

constexpr SelfCheck checks[] = {
    {"decoding", false, check_decoding},        {"products", false, check_products},
    {"encoding", true, check_encoding},         {"scorer", false, check_scorer},
    {"engram hash", true, check_engram_hash},   {"engram rows", true, check_engram_rows},
    {"engram reads", true, check_engram_reads}, {"draft table", true, check_drafts},
    {"drafter", true, check_drafter},
};

}  // namespace

std::span<const SelfCheck> self_checks() { return checks; }

}  // namespace llmcore::cli
