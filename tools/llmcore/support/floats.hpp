#pragma once

// Files of floats: NumPy arrays if the name ends in .npy, otherwise raw little-endian F32 or, for reading,
// text.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/system/output_file.hpp"

namespace llmcore::cli {

struct Floats {
  std::vector<float> values{};
  /// Outermost first. A raw file has none.
  std::optional<std::vector<std::uint64_t>> shape{};
};

/// Converts a NumPy array of any plain type and order. Text has a vector on each line or in each pair of
/// brackets.
Floats read_floats(const std::string& path);

/// Writes an array in pieces. It appears at `commit`.
class FloatWriter {
 public:
  FloatWriter(const std::string& path, const std::vector<std::uint64_t>& shape);

  void write(std::span<const float> values) { file_.write(std::as_bytes(values)); }
  void commit(const std::function<void()>& last_step = {}) { file_.commit(last_step); }

 private:
  OutputFile file_;
};

}  // namespace llmcore::cli
