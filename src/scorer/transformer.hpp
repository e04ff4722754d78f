#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "compute/recorder.hpp"
#include "scorer/model.hpp"
#include "scorer/planner.hpp"

namespace llmcore::scorer {

/// Runs plans on a model's device, where it keeps the cache. A method submits once and waits once, unless
/// its plan is thousands of rows long, and only its results come back. `cancel` may be null.
class Transformer {
 public:
  using Cancel = const std::atomic<bool>*;

  /// Enough to keep the products at full speed.
  static constexpr std::size_t rows_per_pass = 128;

  /// The memory that one slot of the cache takes.
  static std::size_t slot_bytes(const SentenceModelConfig& config);

  /// Borrows the model.
  Transformer(const Model& model, std::size_t slots);

  /// Gives the log-probability of each of the plan's targets.
  void score(const Plan& plan, std::span<float> values, Cancel cancel);

  /// Gives the log-probability of every token after the node in `slot`.
  void distribution(const Plan& plan, Slot slot, std::span<float> values, Cancel cancel);

  /// Gives the likeliest token after each of the nodes in `slots`, and the logarithm of the softmax's
  /// denominator there. The token means nothing unless that is finite.
  void best_tokens(const Plan& plan, std::span<const Slot> slots, std::span<std::int32_t> tokens,
                   std::span<float> log_normalizers, Cancel cancel);

 private:
  using Indices = Buffer<std::int32_t>;

  /// Where the arrays of the plan being run lie on the device.
  struct PlanOnDevice {
    Indices tokens{}, positions{}, slots{}, path_bounds{}, paths{}, target_slots{}, target_tokens{};
    Indices wanted_slots{};
  };

  /// Consecutive rows of the plan, and the scratch rows that carry them through the layers.
  struct Rows {
    std::size_t first = 0;
    std::size_t count = 0;
    std::size_t longest_path = 0;
    Buffer<float> stream{};  ///< The residual stream.
    Buffer<float> qkv{};
  };

  template <typename T>
  void reserve(Buffer<T>& buffer, std::size_t size) const;

  void record_plan(const Plan& plan, std::span<const Slot> wanted_slots, Cancel cancel);
  void upload(const Plan& plan, std::span<const Slot> wanted_slots);
  void record_rows(const Plan& plan, const Plan::Pass& pass);
  void record_targets(const Plan& plan, const Plan::Pass& pass);

  void embed(const Rows& rows);
  void store_keys(std::size_t layer, const Rows& rows);
  void attend(std::size_t layer, const Rows& rows);
  void feed_forward(const Block& block, const Rows& rows);
  void store_hidden(const Rows& rows, Stage goal);
  void normalize(const Norm& norm, const Rows& rows);
  void fetch_hidden(const Indices& slots, std::size_t count);
  Product product(const Linear& linear, const Buffer<float>& input, const Buffer<float>& output,
                  std::size_t count) const;

  const Model& model_;
  std::size_t width_;
  std::size_t slots_;
  compute::Recorder recorder_;

  // The cache, with a row for each slot.
  std::vector<Buffer<float>> keys_and_values_;  ///< For each layer.
  Buffer<float> hidden_;
  Buffer<float> log_normalizers_;

  // Scratch, with a row for each row of a pass.
  Buffer<float> stream_;
  Buffer<float> narrow_;  ///< The output of a norm or of attention.
  Buffer<float> wide_;    ///< Queries, keys and values, or the feed-forward layer's inner values.

  // These grow with the calls.
  std::vector<std::int32_t> packed_plan_;
  Indices indices_;
  PlanOnDevice plan_;
  Buffer<float> values_;
  Indices best_tokens_;
};

}  // namespace llmcore::scorer
