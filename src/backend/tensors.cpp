#include "llmcore/backend/tensors.hpp"

#include "base/error.hpp"

namespace llmcore {

Result<Matrix> prepare_tensor(const Backend& backend, const TensorFile& file, std::string_view name) {
  return guarded("", [&] {
    if (take(file.tensor(name))->is_composite)
      return take(backend.prepare_composite(take(file.composite(name))));
    return take(backend.prepare(take(file.matrix(name))));
  });
}

Result<void> decode_tensor(const Backend& backend, const TensorFile& file, std::string_view name,
                           std::span<float> output, Range rows) {
  return guarded("", [&] {
    if (take(file.tensor(name))->is_composite)
      return take(backend.decode_composite(take(file.composite(name)), output, rows));
    take(backend.decode(take(file.matrix(name)), output, rows));
  });
}

}  // namespace llmcore
