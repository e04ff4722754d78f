// The short ways: one operation from host spans to host spans.

#include <algorithm>
#include <functional>
#include <utility>

#include "backend/state.hpp"
#include "base/error.hpp"
#include "compute/checks.hpp"
#include "compute/handles.hpp"

namespace llmcore {
namespace {

using detail::Workspace;

/// A GPU gets larger jobs in pieces, so that the buffers kept between calls stay small.
constexpr std::size_t max_staged_values = std::size_t{1} << 23;

/// Borrows a workspace from its backend. One whose call failed is dropped.
template <typename Body>
void with_workspace(detail::BackendState& state, const Body& body) {
  std::unique_ptr<Workspace> workspace;
  if (const std::lock_guard lock(state.mutex); !state.idle_workspaces.empty()) {
    workspace = std::move(state.idle_workspaces.back());
    state.idle_workspaces.pop_back();
  }
  if (!workspace) workspace = std::make_unique<Workspace>(state.device);
  body(*workspace);
  const std::lock_guard lock(state.mutex);
  state.idle_workspaces.push_back(std::move(workspace));
}

const Buffer<float>& reserve(const Backend& backend, Buffer<float>& buffer, std::size_t size) {
  if (!buffer || buffer.size() < size) buffer = take(backend.allocate(size));
  return buffer;
}

/// Maps `count` input vectors to as many output vectors. `make_operation(input, output, vectors)` describes
/// the work for a range of them.
template <typename MakeOperation>
void run_on_spans(const Backend& backend, std::span<const float> input, std::span<float> output,
                  std::size_t count, const MakeOperation& make_operation) {
  if (output.empty()) return;
  with_workspace(*detail::Handles::state(backend), [&](Workspace& workspace) {
    compute::Recorder& recorder = workspace.recorder;
    if (device_of(backend)->is_host()) {
      recorder.record(make_operation(Buffer<float>::borrow_read_only(input), Buffer<float>::borrow(output),
                                     Range{0, count}));
      return recorder.run();
    }
    const std::size_t input_width = input.size() / count;
    const std::size_t output_width = output.size() / count;
    const std::size_t step =
        std::max<std::size_t>(1, max_staged_values / std::max(input_width, output_width));
    for (std::size_t first = 0; first < count; first += step) {
      const std::size_t vectors = std::min(step, count - first);
      const Buffer<float>& source = reserve(backend, workspace.input, vectors * input_width);
      const Buffer<float>& target = reserve(backend, workspace.output, vectors * output_width);
      recorder.upload(input.subspan(first * input_width, vectors * input_width), source);
      recorder.record(make_operation(source, target, Range{first, first + vectors}));
      recorder.download(target, output.subspan(first * output_width, vectors * output_width));
      recorder.run();
    }
  });
}

void require_matrix(const Matrix& matrix) {
  if (!matrix) fail(ErrorCode::invalid_argument, "the matrix is missing");
}

void require_output(std::span<float> output, std::size_t vectors, std::size_t width) {
  if (output.size() != checked_product(vectors, width, "the output")) {
    fail(ErrorCode::invalid_argument, "expected an output of {} x {} values, got {}", vectors, width,
         output.size());
  }
}

/// The part of a valid view that holds `rows`, which becomes a range within that part.
MatrixView narrowed(const MatrixView& view, Range& rows) {
  if (view.format.row_scaled() || view.factors.size() > 1) return view;
  const std::size_t row_bytes = view.format.row_bytes(view.columns);
  const auto bytes = view.bytes.subspan(rows.begin * row_bytes, rows.size() * row_bytes);
  rows = {0, rows.size()};
  return {view.format, rows.size(), view.columns, bytes, view.factors};
}

}  // namespace

Result<void> Backend::matmul(const Matrix& matrix, std::span<const float> input, std::span<float> output,
                             Precision precision) const {
  return guarded("matmul", [&] {
    require_matrix(matrix);
    if (matrix.columns() == 0) fail(ErrorCode::invalid_argument, "the matrix has no columns");
    if (input.size() % matrix.columns() != 0) {
      fail(ErrorCode::invalid_argument, "expected input vectors of {} values, got {} values",
           matrix.columns(), input.size());
    }
    const std::size_t count = input.size() / matrix.columns();
    require_output(output, count, matrix.rows());
    const std::less<const float*> before;
    if (before(input.data(), output.data() + output.size()) &&
        before(output.data(), input.data() + input.size())) {
      fail(ErrorCode::invalid_argument, "the input and the output overlap");
    }
    run_on_spans(*this, input, output, count, [&](const auto& source, const auto& target, Range vectors) {
      return compute::Multiply{{.matrix = matrix,
                                .input = source,
                                .output = target,
                                .count = vectors.size(),
                                .precision = precision}};
    });
  });
}

Result<void> Backend::decode(const Matrix& matrix, std::span<float> output, Range rows) const {
  return guarded("decode", [&] {
    require_matrix(matrix);
    rows = compute::resolve(rows, matrix.rows(), "rows");
    require_output(output, rows.size(), matrix.columns());
    run_on_spans(*this, {}, output, rows.size(), [&](const auto&, const auto& target, Range part) {
      return compute::Decode{matrix, {rows.begin + part.begin, rows.begin + part.end}, target};
    });
  });
}

Result<void> Backend::decode(const MatrixView& view, std::span<float> output, Range rows) const {
  const Result<Matrix> matrix = guarded("decode", [&] {
    take(validate(view));
    rows = compute::resolve(rows, view.rows, "rows");
    const MatrixView part = narrowed(view, rows);
    if (part.rows == 0 || part.columns == 0) return take(in_place(part));
    return detail::Handles::matrix(state_->device->in_place(part));  // Without readying it for products.
  });
  return matrix ? decode(*matrix, output, rows) : matrix.error();
}

}  // namespace llmcore
