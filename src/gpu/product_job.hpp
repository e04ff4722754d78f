#pragma once

#include <algorithm>
#include <cstddef>

#include "base/arithmetic.hpp"
#include "gpu/products.hpp"

namespace llmcore::gpu {

/// The most floats that a temporary result takes, unless a single token's are more.
inline constexpr std::size_t scratch_values = std::size_t{1} << 23;

/// A `Product` in the GPU's terms. Without experts, a token is one input and one output vector.
struct Job {
  const GpuMatrix* matrix = nullptr;
  Range rows{};
  Range columns{};
  std::size_t tokens = 0;
  Precision precision = Precision::high;
  Activation activation = Activation::none;
  bool scales_input = false;
  /// Whether `bias` is shaped like the output, as the sums over earlier columns are.
  bool resumes = false;
  Vectors input{}, output{}, bias{}, residual{}, gate{}, ids{};
  std::size_t experts = 0;
  std::size_t outputs_per_token = 1;
  std::size_t outputs_per_input = 1;
  Copies copies{};
  /// If there is one, the input is still to be normalised, with `epsilon`.
  Vectors norm_gain{};
  float epsilon = 0;
  /// Whether the kernel sorts the input, whose `columns` then lie all over the rows.
  bool sorts_input = false;

  std::size_t outputs() const { return tokens * outputs_per_token; }
  std::size_t inputs() const { return outputs() / outputs_per_input; }
  std::size_t expert_rows() const { return experts > 0 ? matrix->rows() / experts : 0; }
  std::size_t biases() const { return resumes ? outputs() : std::max<std::size_t>(experts, 1); }

  std::size_t units() const {
    if (sorts_input) return divide_up(matrix->sorted_columns(), unit_columns);
    return divide_up(columns.end, unit_columns) - columns.begin / unit_columns;
  }

  bool cuts_units() const {
    if (sorts_input) return false;
    return columns.begin % unit_columns != 0 ||
           (columns.end % unit_columns != 0 && columns.end != matrix->columns());
  }

  bool has_aligned_input() const {
    return (input.start | (inputs() > 1 ? input.stride : 0) | columns.begin | columns.end) % 4 == 0;
  }

  /// The most elements that a token takes in any buffer.
  std::size_t token_stride() const {
    const std::size_t stride =
        std::max({output.stride, residual.stride, gate.stride, resumes ? bias.stride : 0, copies.stride()});
    return std::max(
        {stride * outputs_per_token, input.stride * outputs_per_token / outputs_per_input, ids.stride});
  }

  /// The job for some of the tokens, and some of the rows.
  Job part(std::size_t first, std::size_t count, Range part_rows) const {
    const std::size_t vector = first * outputs_per_token;
    const std::size_t row = part_rows.begin - rows.begin;
    Job job = *this;
    job.rows = part_rows;
    job.tokens = count;
    job.ids = ids.from(first);
    job.input = input.from(vector / outputs_per_input);
    job.bias = bias.from(resumes ? vector : 0, row);
    for (Vectors* each : {&job.output, &job.residual, &job.gate}) *each = each->from(vector, row);
    for (auto& copy : job.copies.each) copy = {copy.output.from(vector, row), copy.scales.from(0, row)};
    return job;
  }
};

/// How many tokens fit the bindings and a submission, if each also takes so much scratch memory.
inline std::size_t tokens_at_once(const Encoder& encoder, const Job& job, std::size_t token_values) {
  return std::min(divide_up(scratch_values, token_values),
                  encoder.most_vectors({job.token_stride(), token_values}, value_work * token_values));
}

/// For input in the order of the matrix's columns as they are kept.
void encode_in_order(Encoder& encoder, const Job& job);
/// For a matrix with `phases`.
void encode_shifted(Encoder& encoder, const Job& job);

}  // namespace llmcore::gpu
