#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <vector>

#include "scorer/planner.hpp"
#include "scorer/transformer.hpp"

namespace llmcore::scorer {

/// What comes back from the device. All but the first are for each of the plan's predictions.
enum class Answer {
  targets,      ///< The log-probability of each target.
  best_tokens,  ///< The likeliest token, which means nothing unless its value, the log-normaliser, is finite.
  logits,       ///< Those of every token.
  distributions,  ///< The log-probability of every token.
};

/// Runs plans on a model's device, where it keeps the cache. It submits once and waits once, unless a plan is
/// thousands of rows long. A plan of the same shape as a recent one is not recorded again.
class Runner {
 public:
  /// May be null.
  using Cancel = const std::atomic<bool>*;

  /// Borrows the model.
  explicit Runner(const Model& model);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  std::size_t rows_per_pass() const { return rows_per_pass_; }
  void grow_cache(std::size_t slots);

  /// The results are valid until the next call.
  std::span<float> run(const Plan& plan, Answer answer, Cancel cancel);
  std::span<const std::int32_t> best_tokens() const { return best_tokens_.host; }

 private:
  /// All that the recording of a plan of one pass depends on, besides the buffers.
  using Shape = std::array<std::size_t, 8>;

  struct Recording {
    explicit Recording(std::shared_ptr<compute::Device> device) : recorder(std::move(device)) {}

    compute::Recorder recorder;
    std::optional<Shape> shape;  ///< Absent unless it is frozen.
  };

  /// Memory on both sides, for a transfer.
  template <typename T>
  struct Mirrored {
    std::vector<T> host;
    Buffer<T> device;
  };

  /// Where the arrays of the plan being run lie on the device.
  struct PlanOnDevice {
    Rows rows{};
    Indices target_slots{}, target_tokens{}, predictions{};
  };

  template <typename T>
  void reserve(Mirrored<T>& memory, std::size_t size);
  void forget_recordings();
  Recording& recording_for(const std::optional<Shape>& shape);

  /// Lays the plan's arrays end to end, for one transfer, and returns their length.
  std::size_t pack(const Plan& plan);
  void record_pass(const Plan& plan, const Plan::Pass& pass, compute::Recorder& recorder) const;
  void record_predictions(std::size_t total, Answer answer, compute::Recorder& recorder) const;

  const Model& model_;
  bool on_host_;
  std::size_t rows_per_pass_;
  Cache cache_;
  Transformer transformer_;
  PlanOnDevice plan_;
  Mirrored<std::int32_t> indices_;
  Mirrored<float> values_;
  Mirrored<std::int32_t> best_tokens_;
  std::list<Recording> recordings_;  ///< The most recently used first.
};

}  // namespace llmcore::scorer
