#pragma once

#include <cstddef>
#include <cstdint>

#include "compute/recorder.hpp"
#include "scorer/cache.hpp"
#include "scorer/model.hpp"

namespace llmcore::scorer {

using Indices = Buffer<std::int32_t>;

/// Nodes that go through the model together.
struct Rows {
  std::size_t count = 0;
  Indices tokens{}, positions{}, slots{};
  Indices paths{}, listed_slots{};  ///< As in `Attention`.
  std::size_t max_length = 0;

  /// Without the first few.
  Rows from(std::size_t first) const;
};

/// Records the forward pass of every family, and keeps its scratch memory.
class Transformer {
 public:
  /// Borrows both.
  Transformer(const Model& model, const Cache& cache) : model_(model), cache_(cache) {}

  /// Makes room for so many rows. Returns whether that replaced the buffers.
  bool reserve(std::size_t rows);

  /// Caches the keys and values of all rows, and the hidden states of those after the first `key_rows`.
  void forward(const Rows& rows, std::size_t key_rows, compute::Recorder& recorder) const;

  /// Caches the softmax's denominators of the rows that `forward` has just given hidden states.
  void store_normalizers(const Rows& rows, compute::Recorder& recorder) const;

  /// Gives the cached hidden states of these slots, until the next thing that is recorded here.
  const Buffer<float>& fetch_hidden(const Indices& slots, std::size_t count,
                                    compute::Recorder& recorder) const;

 private:
  class Pass;

  /// Each has a vector for each row, or for each expert that a row uses.
  struct Scratch {
    Buffer<float> stream{};  ///< The residual stream.
    Buffer<float> narrow{};  ///< The output of a norm or of attention.
    Buffer<float> wide{};    ///< The queries, or the feed-forward layer's inner values.
    Buffer<float> keys{}, values{};
    Buffer<float> router_logits{}, expert_weights{}, expert_outputs{};
    Indices expert_ids{};
  };

  const Model& model_;
  const Cache& cache_;
  std::size_t rows_ = 0;
  Scratch scratch_;
};

}  // namespace llmcore::scorer
