#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "llmcore/base/result.hpp"
#include "llmcore/quant/matrix_view.hpp"

namespace llmcore {

class InputBytes;

struct SafetensorsTensor {
  std::string name{};
  /// As the file spells it, such as "F16".
  std::string dtype{};
  /// Nothing if this release cannot decode the dtype.
  std::optional<Format> format{};
  /// Outermost extent first. A scalar has none.
  std::vector<std::uint64_t> shape{};
  /// Where its bytes start in the file, at any alignment, and how many there are.
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  /// Without a format, why not, in words that follow its name.
  std::string problem{};

  /// The tensor as one matrix: rows of its innermost extent.
  std::uint64_t columns() const { return shape.empty() ? 1 : shape.back(); }
  std::uint64_t rows() const {
    std::uint64_t product = 1;
    for (std::size_t i = 0; i + 1 < shape.size(); ++i) product *= shape[i];
    return product;
  }
};

/// A safetensors file. Opening reads only the header, and checks that every tensor lies inside the file,
/// overlaps no other, and is as long as its shape says. Immutable: copies share the file, and any number of
/// threads may use them. What the methods return is valid as long as any copy.
class SafetensorsFile {
 public:
  static constexpr std::uint64_t max_header_bytes = std::uint64_t{32} << 20;
  static constexpr std::size_t max_rank = 32;

  struct Entry {
    std::string key{};
    std::string value{};
  };

  static Result<SafetensorsFile> open(const std::string& path);

  /// Borrows `bytes`, which may have any alignment and must outlive the file.
  static Result<SafetensorsFile> from_bytes(std::span<const std::byte> bytes);
  static void from_bytes(const std::vector<std::byte>&& temporary) = delete;

  // Moving would leave an object without a file, so a move copies.
  SafetensorsFile(const SafetensorsFile&) = default;
  SafetensorsFile& operator=(const SafetensorsFile&) = default;

  /// The header's `__metadata__`, sorted by key.
  std::span<const Entry> metadata() const noexcept;
  std::optional<std::string_view> find(std::string_view key) const noexcept;

  /// In the order of their bytes.
  std::span<const SafetensorsTensor> tensors() const noexcept;
  /// Null if there is no such tensor.
  const SafetensorsTensor* find_tensor(std::string_view name) const noexcept;

  /// A tensor's stored bytes, as a matrix. A file is mapped, so pages are read when they are touched.
  /// Fails with `not_found`, or with `unsupported` and the tensor's `problem`.
  Result<MatrixView> matrix(std::string_view name) const;

  /// Copies the stored bytes of a tensor from `offset` on, until `out` is full. It maps nothing.
  Result<void> read(std::string_view name, std::uint64_t offset, std::span<std::byte> out) const;

 private:
  struct State;
  friend class TensorFile;
  explicit SafetensorsFile(std::shared_ptr<const InputBytes> input);

  std::shared_ptr<const State> state_;
};

}  // namespace llmcore
