#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "llmcore/io/tensor_file.hpp"

namespace llmcore::cli {

/// How many matrices are stacked in a tensor that is not empty.
inline std::uint64_t experts_of(const StoredTensor& tensor) {
  return tensor.shape.size() < 3 ? 1 : tensor.rows / tensor.shape[tensor.shape.size() - 2];
}

/// What `llama-imatrix` measured: for each matrix, the sums of its squared inputs, column by column.
class ImportanceFile {
 public:
  /// Has no entries.
  ImportanceFile() = default;
  /// Reads the GGUF form or the older `.dat`, whatever the name says.
  explicit ImportanceFile(const std::string& path);

  const std::string& path() const { return path_; }
  std::size_t size() const { return entries_.size(); }

  /// As `EncodeOptions::importances`. Empty if the tensor has no entry; fails if that is of another shape.
  std::span<const float> of(const StoredTensor& tensor) const;

 private:
  void read_gguf(std::span<const std::byte> bytes);
  void read_dat(std::span<const std::byte> bytes);
  void add(const std::string& name, std::span<const std::byte> floats);

  std::string path_;
  std::map<std::string, std::vector<float>, std::less<>> entries_;
};

}  // namespace llmcore::cli
