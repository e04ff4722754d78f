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

#include "llmcore/backend/backend.hpp"
#include "llmcore/base/result.hpp"
#include "llmcore/io/safetensors.hpp"
#include "llmcore/io/tensor_file.hpp"
#include "llmcore/scorer/config.hpp"
#include "llmcore/scorer/text_list.hpp"

namespace llmcore {
namespace detail {
struct SentenceModelState;
}  // namespace detail

struct SentenceModelOptions {
  /// Where the weights live and scoring runs, and on which threads. Default: the CPU, on the calling thread.
  std::optional<Backend> backend{};
  /// In a model file, `high` keeps the most sensitive products in F32, and on a GPU all of them. In Llama and
  /// Qwen only routers are `exact`, and the cache holds F16 at `fast`.
  Precision precision = Precision::high;
  /// Optional: gives the matrix to use for a stored one, of the same shape and valid until the next call. It
  /// is called once for each matrix but routers, with its name in the file. Experts come stacked, from a
  /// folder under the name of the first. An error ends the loading.
  std::function<Result<MatrixView>(std::string_view name, const MatrixView& stored)> replace_matrix{};
};

/// What the header of a model file says.
struct SentenceModelSummary {
  std::string format{};
  SentenceModelConfig config{};
  std::uint64_t parameters = 0;
  std::string weights{};  ///< The dtype of the embeddings.
  bool has_vocabulary = false;
  std::string license{};
  std::string attribution{};
};

/// A Transformer language model: a small one with a token for each character, or one that takes ids, such as
/// Llama, Qwen or a converted GPT-2.
/// Copies share the weights, and every method is thread-safe. Scores are natural logarithms.
///
/// Text is UTF-8: anything else fails with `invalid_argument` and the byte offset. A model without a
/// vocabulary refuses text with `unsupported`.
class SentenceModel {
 public:
  /// In a model with a vocabulary: the ids of `<unk>` and `<bos>`, and the first that is not reserved.
  static constexpr std::int32_t unknown_id = 1;
  static constexpr std::int32_t bos_id = 2;
  static constexpr std::int32_t reserved_ids = 3;

  /// Loads a model file, a GGUF file or a Hugging Face folder. It copies the weights, so that neither the
  /// file nor `bytes` is needed afterwards. An architecture or a setting that is not implemented is
  /// `unsupported`.
  static Result<SentenceModel> load_file(const std::string& path, const SentenceModelOptions& options = {});
  static Result<SentenceModel> load(const TensorFile& file, const SentenceModelOptions& options = {});
  static Result<SentenceModel> load(std::span<const std::byte> bytes,
                                    const SentenceModelOptions& options = {});

  /// Checks the header and reads no weights. Nothing if the metadata names no model format.
  static Result<std::optional<SentenceModelSummary>> summarize(const SafetensorsFile& file);

  // Moving would leave an object without a model, so a move copies.
  SentenceModel(const SentenceModel&) = default;
  SentenceModel& operator=(const SentenceModel&) = default;

  const SentenceModelConfig& config() const noexcept;
  std::size_t context_length() const noexcept { return config().context_length; }

  /// The weights' licence and the credit that has to go with them, or empty. Like `token`, they are valid
  /// while any copy lives.
  std::string_view license() const noexcept;
  std::string_view attribution() const noexcept;

  bool has_vocabulary() const noexcept;

  /// The text of an id: `<pad>`, `<unk>`, `<bos>`, and then characters. Empty if there is none.
  std::string_view token(std::int32_t id) const noexcept;

  /// An id for each character, that of `<unk>` for unknown ones. It does not add `<bos>`.
  Result<std::vector<std::int32_t>> encode(std::string_view text) const;

  /// Whether every character has an id of its own, and how many do. A text that the model would refuse has
  /// none.
  bool knows(std::string_view text) const noexcept;
  std::size_t known_characters(std::string_view text) const noexcept;

  /// The log-probability of each text after `context`, by the default `ScoreRules`.
  /// This and the next method share one `Scorer` under a mutex: make your own to work in parallel.
  Result<std::vector<double>> score_sentences(std::string_view context, const TextList& texts) const;

  /// For each id, its log-probability after `<bos>` and as much of the end of `text` as fits the window.
  Result<std::vector<float>> next_log_probabilities(std::string_view text) const;

 private:
  friend class Scorer;
  explicit SentenceModel(std::shared_ptr<detail::SentenceModelState> state);

  std::shared_ptr<detail::SentenceModelState> state_;
};

}  // namespace llmcore
