#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "llmcore/backend/backend.hpp"
#include "llmcore/io/tensor_file.hpp"
#include "support/command.hpp"
#include "support/console.hpp"

namespace llmcore::cli {

/// What encoding costs and loses, for one tensor or summed over several.
struct Loss {
  std::uint64_t values = 0;
  std::uint64_t bytes = 0;
  double squared_error = 0;
  double squared_values = 0;

  double bits_per_weight() const;
  /// The RMS of the error over that of the values.
  double relative_error() const;
  Loss& operator+=(const Loss& other);
};

/// One tensor to encode.
struct Encoding {
  const StoredTensor* tensor = nullptr;
  Format format{};
  /// As in `EncodeOptions`. The encoded matrix has these factors in place of the tensor's own.
  std::span<const float> importances{};
  std::vector<float> factors{};

  /// What `TensorQuantizer::quantize` found.
  Loss loss{};
  bool scales_underflow = false;
};

/// Encodes the tensors of a file a band of rows at a time, so that memory does not grow with them.
class TensorQuantizer {
 public:
  /// Each may be empty. They receive a tensor's bytes in order: as encoded, and as decoded again to F32.
  struct Outputs {
    std::function<void(std::span<const std::byte>)> encoded{};
    std::function<void(std::span<const std::byte>)> decoded{};
  };

  /// Follows `--backend` and `--threads`. `total_values` is for the progress display.
  TensorQuantizer(const Arguments& arguments, const TensorFile& file, std::uint64_t total_values);

  /// The factors that serve `format`, if it needs any, for `count` equal runs of the tensor's rows.
  std::vector<float> factors_for(const StoredTensor& tensor, const Format& format, std::size_t count) const;

  void quantize(Encoding& encoding, const Outputs& outputs);

 private:
  void read(const StoredTensor& tensor, Range rows, std::span<float> values) const;

  const TensorFile& file_;
  Backend backend_;
  std::shared_ptr<Executor> executor_;
  Progress progress_{"Encoding"};
  std::uint64_t done_ = 0;
  std::uint64_t total_;
};

}  // namespace llmcore::cli
