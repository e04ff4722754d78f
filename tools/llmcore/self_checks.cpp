#include "self_checks.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "base/error.hpp"
#include "io/json.hpp"
#include "llmcore/io/gguf.hpp"
#include "llmcore/io/layout_file.hpp"
#include "llmcore/quant/encode.hpp"
#include "llmcore/quant/layouts.hpp"
#include "sentence_models.hpp"

namespace llmcore::embedded {
std::span<const std::byte> golden_blocks();
std::span<const std::byte> golden_scores();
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
    const NumberLayout& code = named.format.layout()->element.number;
    const double half_step = 1.0 / ((1 << (code.is_integer() ? code.bits() : code.mantissa_bits + 1U)) - 1);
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

constexpr SelfCheck checks[] = {
    {"decoding", false, check_decoding},
    {"products", false, check_products},
    {"encoding", true, check_encoding},
    {"scorer", false, check_scorer},
};

}  // namespace

std::span<const SelfCheck> self_checks() { return checks; }

}  // namespace llmcore::cli
