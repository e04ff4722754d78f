#include "scorer/model.hpp"

#include "backend/state.hpp"
#include "io/system/path.hpp"
#include "scorer/llama_settings.hpp"
#include "scorer/loading.hpp"
#include "scorer/model_file.hpp"

namespace llmcore::scorer {
namespace {

/// The `config.json` of a Hugging Face checkpoint, or nothing if the file is not meant as one.
std::optional<std::string> checkpoint_config(const TensorFile& file) {
  if (is_sentence_model(file.safetensors().front()) || file.paths().empty()) return std::nullopt;
  if (!path_exists(file.paths().front())) return std::nullopt;
  std::string path = path_beside(file.paths().front(), "config.json");
  const bool is_one_file = file.name() == file.paths().front();
  if (is_one_file && !path_exists(path)) return std::nullopt;
  return path;
}

Model load_any(const TensorFile& file, Uploader& uploader, Precision precision) {
  if (file.gguf()) return load_llama(file, read_gguf_settings(*file.gguf()), uploader, precision);
  if (file.safetensors().empty()) fail(ErrorCode::invalid_data, "expected a model, found one bare matrix");
  if (const auto config = checkpoint_config(file))
    return load_llama(file, read_checkpoint_settings(*config), uploader, precision);
  return load_gpt2(file.safetensors().front(), uploader, precision);
}

}  // namespace

Uploader::Uploader(const SentenceModelOptions& options)
    : options_(options),
      backend_(options.backend ? *options.backend : take(Backend::cpu())),
      recorder_(device_of(backend_)) {}

Matrix Uploader::matrix(std::string_view name, const MatrixView& stored) {
  const MatrixView view = options_.replace_matrix ? take(options_.replace_matrix(name, stored)) : stored;
  if (view.rows != stored.rows || view.columns != stored.columns) {
    fail(ErrorCode::invalid_argument, "the replacement of {} is {}x{}; expected {}x{}", quoted(name),
         view.rows, view.columns, stored.rows, stored.columns);
  }
  Matrix prepared = take(backend_.prepare(view));
  matrix_bytes_ += prepared.owned_bytes();
  return prepared;
}

Matrix Uploader::composite(std::string_view name, const CompositeView& stored) {
  if (options_.replace_matrix) {
    std::vector<float> values(stored.rows * stored.columns);
    take(backend_.decode_composite(stored, values));
    return matrix(name, {Format(), stored.rows, stored.columns, std::as_bytes(std::span(values))});
  }
  Matrix prepared = take(backend_.prepare_composite(stored));
  matrix_bytes_ += prepared.owned_bytes();
  return prepared;
}

Model load_model(const TensorFile& file, const SentenceModelOptions& options) {
  Uploader uploader(options);
  Model model = load_any(file, uploader, options.precision);
  model.matrix_bytes = uploader.matrix_bytes();
  return model;
}

}  // namespace llmcore::scorer
