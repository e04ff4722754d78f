#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "io/system/aligned_bytes.hpp"
#include "llmcore/io/safetensors.hpp"
#include "llmcore/scorer/config.hpp"
#include "scorer/vocabulary.hpp"

namespace llmcore::scorer {

/// The values of `format` in a model's metadata: with a character for each token, and with ids only.
inline constexpr std::string_view character_format = "chinese-ime-lm";
inline constexpr std::string_view gpt2_format = "llmcore-gpt2";

/// The values of `version`. The second adds column scales, which a reader of the first would ignore.
inline constexpr std::string_view first_version = "1";
inline constexpr std::string_view column_scales_version = "2";
inline constexpr RowScaledLayout int8_with_column_scales{numbers::f32, true};

/// A tensor that a model must have.
struct Parameter {
  std::string name{};
  std::vector<std::uint64_t> shape{};
  /// Whether it is multiplied, and so may be I8, F16 or F32. The others are F32.
  bool is_matrix = false;

  std::uint64_t values() const { return shape.size() == 1 ? shape[0] : shape[0] * shape[1]; }
  /// The tensor with a scale for each row, which goes with an I8 matrix.
  std::string scales_name() const { return name + ".scale"; }
  /// The one with a scale for each column, which it may have too.
  std::string column_scales_name() const { return name + ".column_scale"; }
};

std::vector<Parameter> parameters_of(const SentenceModelConfig& config);

/// How many numbers the model has learnt.
std::uint64_t count_parameters(const SentenceModelConfig& config);

/// Fails unless the extents are within their limits and the heads divide the width.
void check_config(const SentenceModelConfig& config);

/// Whether the metadata names one of the model formats.
bool is_sentence_model(const SafetensorsFile& file);

/// A model file whose header has been checked: format, config, and each tensor's presence, type and shape.
class ModelFile {
 public:
  explicit ModelFile(const SafetensorsFile& file);

  const SentenceModelConfig& config() const { return config_; }
  std::string_view format() const { return metadata("format"); }
  std::string_view license() const { return metadata("license"); }
  std::string_view attribution() const { return metadata("attribution"); }

  Vocabulary read_vocabulary() const;

  /// Reads the F32 tensor `name`. Fails unless every value is finite.
  std::vector<float> read_floats(const std::string& name) const;

  /// Reads a matrix, with its scales, into `staging`. Fails unless every value is finite.
  MatrixView read_matrix(const std::string& name, AlignedBytes& staging) const;

 private:
  std::string_view metadata(std::string_view key) const { return file_.find(key).value_or(""); }

  SafetensorsFile file_;
  SentenceModelConfig config_;
};

}  // namespace llmcore::scorer
