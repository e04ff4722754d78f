#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "llmcore/base/executor.hpp"
#include "llmcore/base/result.hpp"
#include "llmcore/compute/buffer.hpp"
#include "llmcore/compute/command_list.hpp"
#include "llmcore/compute/device_info.hpp"
#include "llmcore/compute/matrix.hpp"
#include "llmcore/compute/product.hpp"
#include "llmcore/quant/matrix_view.hpp"

namespace llmcore {

struct CompositeView;

namespace detail {
struct BackendState;
}  // namespace detail

struct BackendOptions {
  /// The threads that the CPU computes on, and that any backend prepares matrices on. Null: the caller's.
  std::shared_ptr<Executor> executor{};
  /// A file of its own in which a GPU keeps its compiled pipelines, so that the next run starts at once. It
  /// and its folders are made as needed. One that is damaged, or cannot be written, only costs time.
  /// A submission that has compiled a pipeline replaces it. Another device's, or one over 64 MiB, is ignored.
  /// Metal does not use it, since macOS keeps compiled shaders itself.
  std::string pipeline_cache{};
};

/// A device that decodes and multiplies matrices. Copies share the device, which lives as long as anything
/// made from it. Every method may be called from any number of threads.
class Backend {
 public:
  /// The backends that work on this machine, the best of each kind first. It looks for GPUs.
  static Result<std::vector<DeviceInfo>> list();

  /// Opens a name from `list`, in any letter case, or the best of a kind: "cpu", "vulkan" or "metal".
  /// An unknown name is `not_found`, and a kind that this build or machine lacks is `unsupported`.
  static Result<Backend> open(std::string_view name, const BackendOptions& options = {});

  /// The same as `open("cpu")`, without linking any GPU code.
  static Result<Backend> cpu(const BackendOptions& options = {});

  // Moving would leave a backend without a device, so a move copies.
  Backend(const Backend&) = default;
  Backend& operator=(const Backend&) = default;

  const DeviceInfo& info() const;

  /// Copies a matrix, without loss, into the form that this device multiplies fastest.
  /// Wide integers and F64 become F32, and rows and columns are padded to a multiple of at most 32.
  Result<Matrix> prepare(const MatrixView& view) const;

  /// `prepare` and `decode` for a weight of several tensors (quant/composite.hpp). Its codes stay packed.
  /// It takes up to 1.2 times the stored bytes. Groups that differ in size or are not multiples of 16 columns
  /// take more, as do short rows with blocks that run on into the next: each row is padded to whole blocks.
  Result<Matrix> prepare_composite(const CompositeView& view) const;
  Result<void> decode_composite(const CompositeView& view, std::span<float> output, Range rows = {}) const;

  /// On the CPU: `prepare` into the host's memory, which must outlive the matrix. That has at least
  /// `prepared_bytes` of the same format and shape, and starts at a multiple of `prepared_alignment`.
  Result<Matrix> prepare_into(const MatrixView& view, std::span<std::byte> memory) const;
  Result<std::size_t> prepared_bytes(const Format& format, std::size_t rows, std::size_t columns) const;
  static constexpr std::size_t prepared_alignment = 64;

  /// A matrix that stays as it is stored. The CPU borrows the bytes, which must outlive the matrix. A GPU
  /// has to copy them.
  Result<Matrix> in_place(const MatrixView& view) const;

  /// Device memory for `count` elements, all zero.
  template <BufferElement T = float>
  Result<Buffer<T>> allocate(std::size_t count) const;

  Result<CommandList> make_command_list() const;

  /// The short way, on host memory: `input` holds any number of vectors of `columns()` values, and `output`,
  /// which may not overlap it, exactly as many of `rows()`. It waits for the result.
  Result<void> matmul(const Matrix& matrix, std::span<const float> input, std::span<float> output,
                      Precision precision = Precision::high) const;

  /// Writes the exact values of some rows to `output`, which holds just that many. It waits for the result.
  Result<void> decode(const Matrix& matrix, std::span<float> output, Range rows = {}) const;
  Result<void> decode(const MatrixView& view, std::span<float> output, Range rows = {}) const;

 private:
  friend struct detail::Handles;
  Backend() = default;

  std::shared_ptr<detail::BackendState> state_;
};

}  // namespace llmcore
