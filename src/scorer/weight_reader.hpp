#pragma once

#include <cstddef>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "io/system/aligned_bytes.hpp"
#include "scorer/loading.hpp"

namespace llmcore::scorer {

/// The one place that asks a GGUF file or a checkpoint for a weight.
class WeightReader {
 public:
  /// Borrows both. Until `finish_checking`, it only checks names and shapes, and returns nothing.
  WeightReader(const TensorFile& file, Uploader& uploader) : file_(file), uploader_(uploader) {}

  /// Fails if the file has a tensor that nobody asked for: the model would be wrong without it.
  void finish_checking();

  bool has(const std::string& name) const { return file_.find(name) != nullptr; }
  /// Whether two tensors that exist are stored alike, byte for byte.
  bool are_copies(const std::string& first, const std::string& second) const;
  void ignore(const std::string& name) { used_.insert(name); }

  /// The tensors, of `rows` each, one below another.
  Matrix matrix(std::span<const std::string> names, std::size_t rows, std::size_t columns);
  /// The same for one that the host may not replace.
  Matrix router(const std::string& name, std::size_t rows, std::size_t columns);

  /// Fails unless every value is finite.
  std::vector<float> values(const std::string& name, std::size_t count);
  Buffer<float> vector(const std::string& name, std::size_t count);

 private:
  void check(const std::string& name, std::size_t rows, std::size_t columns);
  /// Valid until the next call.
  MatrixView read(std::span<const std::string> names);

  const TensorFile& file_;
  Uploader& uploader_;
  bool checking_ = true;
  std::set<std::string> used_;
  AlignedBytes staging_;
  std::vector<float> factors_;
};

}  // namespace llmcore::scorer
