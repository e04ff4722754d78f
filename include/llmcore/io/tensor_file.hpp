#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "llmcore/base/range.hpp"
#include "llmcore/io/gguf.hpp"
#include "llmcore/io/safetensors.hpp"
#include "llmcore/quant/composite.hpp"

namespace llmcore {

/// A tensor of any kind of file.
struct StoredTensor {
  std::string name{};
  /// The format's name, or what the file calls a type that has none.
  std::string type{};
  /// Absent if the tensor cannot be decoded. `problem` then says why, in words that follow its name.
  std::optional<Format> format{};
  std::string problem{};
  /// Outermost first.
  std::vector<std::uint64_t> shape{};
  /// The tensor as one matrix: rows of its innermost extent.
  std::uint64_t rows = 0;
  std::uint64_t columns = 0;
  /// Where its bytes are: an index into `paths()`, and the place in that file.
  std::size_t shard = 0;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  /// GGUF records no sizes, so that of a tensor of unknown type is only the room before the next.
  bool size_is_exact = true;
  /// Whether it is a weight of a quantized folder, made of several tensors. Its `format` is then F32, as its
  /// pieces are, its place is that of its codes, and its `size` is that of all the tensors.
  bool is_composite = false;
};

/// The tensors of a model by name, however they are stored. Opening reads only headers. Copies share the open
/// files, and every method is thread-safe. What the methods return is valid while any copy lives.
class TensorFile {
 public:
  /// No piece of `for_each_piece` has more values.
  static constexpr std::size_t piece_values = std::size_t{1} << 20;

  /// Opens a GGUF file or any shard of one, a safetensors file, an index of safetensors shards, or a folder
  /// with `model.safetensors` or `model.safetensors.index.json`. A pipe, or `-` for standard input, is read
  /// whole, a long one into a temporary file. In a quantized folder, each weight replaces its tensors.
  static Result<TensorFile> open(const std::string& path);
  /// Borrows a GGUF or safetensors file in memory, which messages call `name`.
  static Result<TensorFile> from_bytes(std::span<const std::byte> bytes, const std::string& name = "memory");
  static void from_bytes(const std::vector<std::byte>&& temporary, const std::string& name = {}) = delete;
  /// One matrix without a header, whose name is `path`. It fills the file, unless there is an `offset`.
  static Result<TensorFile> open_raw(const std::string& path, const Format& format, std::uint64_t rows,
                                     std::uint64_t columns, std::optional<std::uint64_t> offset = {});

  // Moving would leave an object without a file, so a move copies.
  TensorFile(const TensorFile&) = default;
  TensorFile& operator=(const TensorFile&) = default;

  /// For messages: the path that was opened, or "standard input".
  const std::string& name() const;
  /// Every file that it reads: the shards, and then any index and settings.
  const std::vector<std::string>& paths() const;
  /// The files underneath, with their metadata. Null, or none, if they are of another kind.
  const GgufFile* gguf() const;
  std::span<const SafetensorsFile> safetensors() const;
  /// The family of a quantized folder, such as "gptq". Otherwise it is empty.
  const std::string& quantization() const;

  /// Shard after shard, in file order.
  std::span<const StoredTensor> tensors() const;
  /// Null if there is no such tensor.
  const StoredTensor* find(std::string_view name) const;
  /// A tensor that can be decoded. Fails with `not_found` and the nearest names, or with `unsupported` and
  /// the tensor's problem.
  Result<const StoredTensor*> tensor(std::string_view name) const;

  /// The whole tensor with its factors, in place: its file is mapped on first use. Fails like `tensor`.
  /// The first is for a tensor that is not composite, and the second for one that is.
  Result<MatrixView> matrix(std::string_view name) const;
  Result<CompositeView> composite(std::string_view name) const;
  /// Passes the values of `rows` to `use` in order, as matrices of whole rows or of a part of one row, each
  /// valid during its call. It maps nothing, and needs a few MiB or at most the size of a composite. What
  /// `use` throws becomes the error.
  Result<void> for_each_piece(std::string_view name, Range rows,
                              const std::function<void(const MatrixView&)>& use) const;
  /// Copies `out.size()` of the stored bytes of any tensor but a composite, from `offset` within it.
  Result<void> read(std::string_view name, std::uint64_t offset, std::span<std::byte> out) const;

 private:
  class State;
  explicit TensorFile(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace llmcore
