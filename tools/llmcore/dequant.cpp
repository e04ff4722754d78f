#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.hpp"
#include "io/json.hpp"
#include "llmcore/backend/backend.hpp"
#include "support/console.hpp"
#include "support/floats.hpp"
#include "support/options.hpp"
#include "support/safetensors_writer.hpp"
#include "support/table.hpp"
#include "support/tensors.hpp"

namespace llmcore::cli {
namespace {

/// Some rows of a tensor, and the shape that they have as an array.
struct Selection {
  const StoredTensor* tensor;
  Range rows;
  std::vector<std::uint64_t> shape;

  std::uint64_t values() const { return rows.size() * tensor->columns; }
};

/// Of the finite values, but for the last two.
class Statistics {
 public:
  void add(std::span<const float> values) {
    for (std::size_t i = 0; i < values.size() && first.size() < 4; ++i) first.push_back(values[i]);
    for (const float value : values) {
      if (!std::isfinite(value)) {
        ++non_finite;
        continue;
      }
      ++finite_;
      least_ = std::min(least_, value);
      greatest_ = std::max(greatest_, value);
      sum_ += value;
      squares_ += double{value} * value;
    }
  }

  double minimum() const { return finite_ > 0 ? least_ : NAN; }
  double maximum() const { return finite_ > 0 ? greatest_ : NAN; }
  double mean() const { return finite_ > 0 ? sum_ / finite_ : NAN; }
  double rms() const { return finite_ > 0 ? std::sqrt(squares_ / finite_) : NAN; }

  std::uint64_t non_finite = 0;
  std::vector<float> first;

 private:
  std::uint64_t finite_ = 0;
  float least_ = std::numeric_limits<float>::infinity();
  float greatest_ = -std::numeric_limits<float>::infinity();
  double sum_ = 0;
  double squares_ = 0;
};

/// Decodes selections a piece at a time, so that memory does not grow with a tensor.
class Decoder {
 public:
  Decoder(const Arguments& arguments, const TensorFile& file, const std::vector<Selection>& selections)
      : backend_(open_backend(arguments)), file_(file) {
    for (const Selection& selection : selections) total_ += selection.values();
  }

  void decode(const Selection& selection, const std::function<void(std::span<const float>)>& use) {
    take(file_.for_each_piece(selection.tensor->name, selection.rows, [&](const MatrixView& piece) {
      values_.resize(piece.rows * piece.columns);
      take(backend_.decode(piece, values_));
      use(values_);
      progress_.update(done_ += values_.size(), total_);
    }));
  }

 private:
  Backend backend_;
  const TensorFile& file_;
  std::vector<float> values_;
  Progress progress_{"Decoding"};
  std::uint64_t done_ = 0;
  std::uint64_t total_ = 0;
};

/// "A:B", where either may be left out.
std::optional<Range> rows_of(const Arguments& arguments) {
  const auto text = arguments.text("--rows");
  if (!text) return std::nullopt;
  const std::size_t colon = text->find(':');
  const auto bound = [](std::string_view part, std::uint64_t absent) {
    return trimmed(part).empty() ? absent : parse_unsigned(part);
  };
  const auto begin = bound(text->substr(0, colon), 0);
  const auto end = colon == std::string::npos ? std::nullopt : bound(text->substr(colon + 1), Range::to_end);
  if (!begin || !end) wrong_usage("--rows: expected A:B, such as 0:16, got {}", quoted(*text));
  return Range{*begin, *end};
}

std::vector<Selection> select(const TensorFile& file, const StoredTensor* chosen, std::optional<Range> rows) {
  const auto whole = [](const StoredTensor& tensor) {
    return Selection{&tensor, {0, tensor.rows}, tensor.shape};
  };
  if (!chosen) {
    if (rows) wrong_usage("--rows needs a tensor");
    std::vector<Selection> all;
    for (const StoredTensor& tensor : file.tensors()) all.push_back(whole(tensor));
    return all;
  }
  if (!rows) return {whole(*chosen)};
  const Range range{rows->begin, rows->end == Range::to_end ? chosen->rows : rows->end};
  if (range.begin > range.end || range.end > chosen->rows) {
    fail(ErrorCode::invalid_argument, "{}: tensor {}: rows {}:{} are out of range: the matrix has {}",
         file.name(), quoted(chosen->name), range.begin, range.end, chosen->rows);
  }
  return {{chosen, range, {range.size(), chosen->columns}}};
}

void print_statistics(Decoder& decoder, const std::vector<Selection>& selections, bool as_json) {
  constexpr Align right = Align::right;
  Table table({{"tensor"},
               {"type"},
               {"shape", right},
               {"min", right},
               {"max", right},
               {"mean", right},
               {"rms", right},
               {"non-finite", right},
               {"first"}});
  for (const Selection& selection : selections) {
    const StoredTensor& tensor = *selection.tensor;
    JsonValue json{{"name", tensor.name}, {"type", tensor.type}, {"shape", selection.shape}};
    std::vector<std::string> cells{tensor.name, tensor.type, shape_text(selection.shape)};
    if (tensor.format) {
      Statistics s;
      decoder.decode(selection, [&](std::span<const float> values) { s.add(values); });
      json.update({{"min", s.minimum()},
                   {"max", s.maximum()},
                   {"mean", s.mean()},
                   {"rms", s.rms()},
                   {"non_finite", s.non_finite},
                   {"first", s.first}});
      for (const double x : {s.minimum(), s.maximum(), s.mean(), s.rms()})
        cells.push_back(formatted("{:.4g}", x));
      cells.insert(cells.end(), {formatted("{}", s.non_finite), ""});
      for (const float value : s.first) cells.back() += formatted("{:.4g} ", value);
    } else {
      note(formatted("llmcore: not decoded: tensor {} {}", quoted(tensor.name), tensor.problem));
    }
    as_json ? print(json_text(json)) : table.add(std::move(cells));
  }
  if (!as_json) table.print();
}

/// Fails rather than turn a finite value into an infinite one.
std::vector<std::uint16_t> narrowed(std::span<const float> values, const NumberLayout& number,
                                    std::string_view tensor) {
  const bool is_f16 = number == numbers::f16;
  std::vector<std::uint16_t> halves(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    halves[i] = is_f16 ? float_to_f16(values[i]) : float_to_bf16(values[i]);
    if ((halves[i] & 0x7FFF) == (is_f16 ? 0x7C00 : 0x7F80) && std::isfinite(values[i])) {
      fail(ErrorCode::invalid_data, "tensor {} holds {}, which is too large for {}", quoted(tensor),
           values[i], Format(number).name());
    }
  }
  return halves;
}

void write_safetensors(Decoder& decoder, const std::vector<Selection>& selections, const NumberLayout& asked,
                       const std::string& path) {
  // Integers are ids and positions, which 16 bits would round.
  const auto number_for = [&](const Selection& selection) {
    const auto& format = selection.tensor->format;
    return format && format->number() && format->number()->is_integer() ? numbers::f32 : asked;
  };
  std::vector<SafetensorsTensor> tensors;
  for (const Selection& selection : selections) {
    const NumberLayout number = number_for(selection);
    tensors.push_back({.name = selection.tensor->name,
                       .dtype = number == numbers::f32   ? "F32"
                                : number == numbers::f16 ? "F16"
                                                         : "BF16",
                       .shape = selection.shape,
                       .size = selection.values() * number.bytes()});
  }
  const SafetensorsFile::Entry for_transformers[] = {{"format", "pt"}};
  SafetensorsWriter writer(path, tensors, for_transformers);
  for (const Selection& selection : selections) {
    const NumberLayout number = number_for(selection);
    decoder.decode(selection, [&](std::span<const float> values) {
      if (number == numbers::f32) return writer.write(std::as_bytes(values));
      const std::vector<std::uint16_t> halves = narrowed(values, number, selection.tensor->name);
      writer.write(std::as_bytes(std::span(halves)));
    });
  }
  writer.commit();
}

int run_dequant(const Arguments& arguments) {
  const std::optional<Range> rows = rows_of(arguments);
  const NumberLayout number =
      arguments
          .choice<NumberLayout>("--dtype",
                                {{"f32", numbers::f32}, {"bf16", numbers::bf16}, {"f16", numbers::f16}})
          .value_or(numbers::f32);
  if (number != numbers::f32 && !has_extension(arguments.text("-o").value_or(""), ".safetensors"))
    wrong_usage("--dtype needs -o with a name that ends in .safetensors");
  const TensorFile file = open_tensor_file(arguments);
  const StoredTensor* chosen = chosen_tensor(arguments, file);
  const std::vector<Selection> selections = select(file, chosen, rows);
  const auto output = output_path(arguments, input_paths(arguments, file));
  Decoder decoder(arguments, file, selections);

  if (!output) {
    print_statistics(decoder, selections, arguments.has("--json"));
  } else if (has_extension(*output, ".safetensors")) {
    for (const Selection& selection : selections) take(file.tensor(selection.tensor->name));
    write_safetensors(decoder, selections, number, *output);
  } else if (selections.size() == 1) {
    FloatWriter writer(*output, selections[0].shape);
    decoder.decode(selections[0], [&](std::span<const float> values) { writer.write(values); });
    writer.commit();
  } else {
    wrong_usage("name a tensor, or write them all to a file whose name ends in .safetensors");
  }
  return 0;
}

const Registration dequant_command({
    .name = "dequant",
    .summary = "Decode tensors to F32, or summarise their values",
    .usage = "FILE [TENSOR] [--rows A:B] [--dtype TYPE] [-o OUT]\n"
             "RAW --format FORMAT --shape ROWSxCOLS [--offset BYTES] [--rows A:B] [-o OUT]",
    .details = "FILE is a GGUF or safetensors file, or a model's folder, plain or quantized.\nWithout a "
               "tensor, all of "
               "them are decoded.",
    .example = "llmcore dequant tests/fixtures/scorer/demo.safetensors",
    .least_operands = 1,
    .most_operands = 2,
    .options = {{"--rows", "A:B", "Only rows A up to but not including B"},
                output_option("Write the values: .npy, .safetensors, or else raw F32"),
                {"--dtype", "TYPE", "For .safetensors: f32 (the default), bf16 or f16"},
                raw_format_option,
                shape_option,
                offset_option,
                backend_option,
                threads_option,
                json_option},
    .run = run_dequant,
});

}  // namespace
}  // namespace llmcore::cli
