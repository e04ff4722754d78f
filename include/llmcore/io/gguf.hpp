#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "llmcore/base/result.hpp"
#include "llmcore/io/gguf_value.hpp"
#include "llmcore/quant/matrix_view.hpp"

namespace llmcore {

class InputBytes;

/// What a GGUF file says about a tensor, and where its bytes are.
struct GgufTensor {
  std::string name{};
  /// Innermost first as in the file: the first is the length of a row.
  std::vector<std::uint64_t> extents{};
  /// ggml's number for the type.
  std::uint32_t ggml_id = 0;
  /// Absent if the type is unknown or does not fit. `size` then reaches to the next tensor or the file's end.
  std::optional<Format> format{};
  /// The shard that holds the tensor, and its place in bytes from the start of that file.
  std::size_t shard = 0;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  /// For `X.weight`, the tensor `X.scale` that multiplies it, if any.
  const GgufTensor* scale = nullptr;
  /// Why its values cannot be had, in words that follow its name. Empty if they can.
  std::string problem{};

  /// The tensor as one matrix: rows of its innermost extent.
  std::uint64_t columns() const { return extents.empty() ? 1 : extents[0]; }
  std::uint64_t rows() const { return product_from(1); }
  /// How many matrices of `extents[1]` rows are stacked in it.
  std::uint64_t experts() const { return product_from(2); }

 private:
  std::uint64_t product_from(std::size_t first) const {
    std::uint64_t product = 1;
    for (std::size_t i = first; i < extents.size(); ++i) product *= extents[i];
    return product;
  }
};

/// A GGUF model, version 2 or 3, in one file or split over several. Opening reads and checks the headers
/// only. Copies share the open files, and every method is thread-safe. Pointers, spans and views stay valid
/// while any copy lives, and the files must not change meanwhile.
///
/// Opening refuses a truncated file, a repeated or empty key, a repeated tensor name, a row that is not whole
/// blocks, a tensor that is misaligned or outside the file, and `split.*` keys that disagree with the shards.
/// `general.alignment` may be a power of two or a multiple of 8. Tensors may come in any order or share their
/// start, and the last need not be padded.
class GgufFile {
 public:
  /// Beyond these, opening fails with `limit_exceeded`. The first three count all shards together.
  static constexpr std::uint64_t max_header_bytes = std::uint64_t{1} << 27;
  static constexpr std::uint64_t max_keys = std::uint64_t{1} << 20;
  static constexpr std::uint64_t max_tensors = std::uint64_t{1} << 20;
  static constexpr std::uint64_t max_name_bytes = 65535;
  static constexpr std::uint64_t max_array_depth = 16;
  static constexpr std::uint32_t max_rank = 32;

  /// Any shard of a split model (`NAME-00002-of-00003.gguf`) opens all of them.
  static Result<GgufFile> open(const std::string& path);
  /// Borrows `bytes`, which must outlive every copy and every view.
  static Result<GgufFile> from_bytes(std::span<const std::byte> bytes);
  static void from_bytes(const std::vector<std::byte>&& temporary) = delete;
  /// The same for all the shards of a split model, in order.
  static Result<GgufFile> from_shards(std::span<const std::span<const std::byte>> shards);

  // Moving would leave an object without a file, so a move copies.
  GgufFile(const GgufFile&) = default;
  GgufFile& operator=(const GgufFile&) = default;

  /// The version, the alignment in bytes and the metadata, in file order, of the first shard.
  std::uint32_t version() const;
  std::uint32_t alignment() const;
  std::span<const GgufValue> metadata() const;
  /// Null if there is no such key.
  const GgufValue* find(std::string_view key) const;

  /// The value of `key`, converted as by `GgufValue::as`, or `not_found`.
  template <GgufReadable T>
  Result<T> get(std::string_view key) const {
    const GgufValue* value = find(key);
    return value ? value->as<T>() : Result<T>(missing_key(key));
  }

  /// The path of each shard. Those of the caller's bytes are empty.
  std::span<const std::string> shard_paths() const;

  /// The tensors of all shards, in file order.
  std::span<const GgufTensor> tensors() const;
  /// Null if there is no such tensor.
  const GgufTensor* find_tensor(std::string_view name) const;

  /// The whole tensor, in place: its shard is mapped on first use, and pages are read when touched.
  /// The view has the tensor's `factors`. Fails with `not_found`, or with `unsupported` and its `problem`.
  Result<MatrixView> matrix(std::string_view name) const;
  /// One of the tensor's `experts()`.
  Result<MatrixView> matrix(std::string_view name, std::size_t expert) const;
  /// The values of the tensor's `scale`: none, one, or one for each expert. Maps nothing, and fails likewise.
  Result<std::span<const float>> factors(std::string_view name) const;

  /// Copies `out.size()` of the tensor's bytes, from `offset` within it, without mapping anything.
  /// The tensor may be of any type.
  Result<void> read(std::string_view name, std::uint64_t offset, std::span<std::byte> out) const;

 private:
  class State;
  friend class TensorFile;
  explicit GgufFile(std::span<const std::shared_ptr<const InputBytes>> inputs);
  Error missing_key(std::string_view key) const;

  std::shared_ptr<const State> state_;
};

}  // namespace llmcore
