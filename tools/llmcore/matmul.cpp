#include <algorithm>
#include <functional>

#include "base/error.hpp"
#include "io/json.hpp"
#include "llmcore/backend/backend.hpp"
#include "llmcore/backend/tensors.hpp"
#include "support/console.hpp"
#include "support/floats.hpp"
#include "support/options.hpp"
#include "support/table.hpp"
#include "support/tensors.hpp"

namespace llmcore::cli {
namespace {

/// Vectors are multiplied in pieces of about this many output values, and at most this many vectors.
constexpr std::size_t piece_values = std::size_t{1} << 24;
constexpr std::size_t piece_vectors = 256;

/// How much of the result the table shows.
constexpr std::size_t shown_vectors = 20;
constexpr std::size_t shown_values = 8;

/// Checks that the input is whole vectors. An array keeps its outer extents, as in NumPy.
std::vector<std::uint64_t> output_shape(const std::string& path, const Floats& input,
                                        const StoredTensor& tensor) {
  const std::string name = input_name(path);
  std::vector<std::uint64_t> shape = input.shape.value_or(std::vector<std::uint64_t>{});
  if (shape.size() > 1 && shape.back() != tensor.columns) {
    fail(ErrorCode::invalid_data,
         "{}: expected vectors of {} values, the matrix's columns, but the array is {}", name, tensor.columns,
         shape_text(shape));
  }
  if (input.values.empty() || tensor.columns == 0 || input.values.size() % tensor.columns != 0) {
    fail(ErrorCode::invalid_data,
         "{}: expected one or more vectors of {} values, the matrix's columns, but found {} values", name,
         tensor.columns, input.values.size());
  }
  if (shape.empty() || shape.back() != tensor.columns)
    return {input.values.size() / tensor.columns, tensor.rows};
  shape.back() = tensor.rows;
  return shape;
}

/// Passes each output vector to `use`, in order.
void multiply(const Backend& backend, const Matrix& matrix, std::span<const float> input, Precision precision,
              const std::function<void(std::span<const float>)>& use) {
  const std::size_t rows = matrix.rows();
  const std::size_t columns = matrix.columns();
  const std::size_t vectors = input.size() / columns;
  const std::size_t piece = std::clamp<std::size_t>(piece_values / (rows + 1), 1, piece_vectors);
  Progress progress("Multiplying");
  std::vector<float> output;
  for (std::size_t done = 0; done < vectors; done += piece) {
    const std::size_t count = std::min(piece, vectors - done);
    output.resize(count * rows);
    take(backend.matmul(matrix, input.subspan(done * columns, count * columns), output, precision));
    for (std::size_t v = 0; v < count; ++v) use(std::span(output).subspan(v * rows, rows));
    progress.update(done + count, vectors);
  }
}

void print_first_values(const Backend& backend, const Matrix& matrix, std::span<const float> input,
                        Precision precision) {
  const std::size_t vectors = input.size() / matrix.columns();
  const std::size_t shown = std::min(shown_values, matrix.rows());
  std::vector<Column> columns{{"vector", Align::right}};
  for (std::size_t row = 0; row < shown; ++row) columns.push_back({formatted("row {}", row), Align::right});
  Table table(std::move(columns));
  std::size_t index = 0;
  multiply(backend, matrix, input.first(std::min(vectors, shown_vectors) * matrix.columns()), precision,
           [&](std::span<const float> values) {
             std::vector<std::string> cells{formatted("{}", index++)};
             for (const float value : values.first(shown)) cells.push_back(formatted("{:.6g}", value));
             table.add(std::move(cells));
           });
  table.print();
  if (index < vectors || shown < matrix.rows()) {
    note(formatted("The whole result is {}x{}; -o or --json gives all of it.", vectors, matrix.rows()));
  }
}

Matrix matrix_of(const Backend& backend, const TensorFile& file, const StoredTensor& tensor, bool in_place) {
  if (in_place && !tensor.is_composite) return take(backend.in_place(take(file.matrix(tensor.name))));
  if (in_place) note("llmcore: a weight of several tensors is always prepared");
  return take(prepare_tensor(backend, file, tensor.name));
}

int run_matmul(const Arguments& arguments) {
  const std::string input_path = arguments.required("--input");
  const Precision precision = precision_of(arguments);
  if (input_path == "-" && arguments.operands()[0] == "-")
    wrong_usage("the matrix and --input cannot both be standard input");
  const TensorFile file = open_tensor_file(arguments);
  const StoredTensor* tensor = chosen_tensor(arguments, file);
  if (tensor == nullptr) wrong_usage("name a tensor; `llmcore info` lists them");
  std::vector<std::string> inputs = input_paths(arguments, file);
  inputs.push_back(input_path);
  const auto output = output_path(arguments, inputs);

  const Floats input = read_floats(input_path);
  const std::vector<std::uint64_t> shape = output_shape(input_path, input, *tensor);
  const Backend backend = open_backend(arguments);
  const Matrix matrix = matrix_of(backend, file, *tensor, arguments.has("--in-place"));

  if (output) {
    FloatWriter writer(*output, shape);
    multiply(backend, matrix, input.values, precision,
             [&](std::span<const float> values) { writer.write(values); });
    writer.commit();
  } else if (arguments.has("--json")) {
    multiply(backend, matrix, input.values, precision, [](std::span<const float> values) {
      print(json_text({{"output", values}}));
    });
  } else {
    print_first_values(backend, matrix, input.values, precision);
  }
  return 0;
}

const Registration matmul_command({
    .name = "matmul",
    .summary = "Multiply a stored matrix with vectors",
    .usage = "FILE TENSOR --input X [--in-place] [-o OUT]\n"
             "RAW --format FORMAT --shape ROWSxCOLS [--offset BYTES] --input X [--in-place] [-o OUT]",
    .details = "FILE is a GGUF or safetensors file, or a model's folder, plain or quantized.\nX holds one or "
               "more vectors "
               "of COLS values, and the output as "
               "many of ROWS values. With --json and no -o, each is printed as {\"output\": [...]}.",
    .example = "llmcore dequant tests/fixtures/quant/blocks.gguf f32 --rows 0:2 -o x.npy && "
               "llmcore matmul tests/fixtures/quant/blocks.gguf q4_K --input x.npy",
    .least_operands = 1,
    .most_operands = 2,
    .options = {{"--input", "X", "The vectors: .npy, text with one a line, or raw F32"},
                {"--in-place", "", "Multiply the stored bytes, without preparing a copy"},
                output_option("Write the result: .npy, or else raw F32"),
                raw_format_option,
                shape_option,
                offset_option,
                precision_option,
                backend_option,
                threads_option,
                json_option},
    .run = run_matmul,
});

}  // namespace
}  // namespace llmcore::cli
