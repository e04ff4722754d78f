#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "llmcore/base/range.hpp"
#include "llmcore/base/result.hpp"
#include "llmcore/compute/attention.hpp"
#include "llmcore/compute/buffer.hpp"
#include "llmcore/compute/logits.hpp"
#include "llmcore/compute/matrix.hpp"
#include "llmcore/compute/product.hpp"
#include "llmcore/compute/vectors.hpp"

namespace llmcore {
namespace detail {
class Recorder;
}  // namespace detail

/// Work that has been submitted. Destroying a ticket waits for the work and drops any error.
class [[nodiscard]] Ticket {
 public:
  Ticket(Ticket&&) noexcept = default;
  Ticket& operator=(Ticket&& other) noexcept;
  ~Ticket();

  /// Returns when the work is done and its downloads have arrived; at once if it already has.
  /// Only the first call reports an error.
  Result<void> wait();

 private:
  friend class CommandList;
  Ticket() = default;

  std::shared_ptr<detail::Recorder> recorder_;
};

/// Operations that take effect in the order recorded, from `Backend::make_command_list`. One thread records,
/// submits and waits; the list is then empty, and recording it afresh does not allocate. Until the wait,
/// every call fails with `busy`. Lists run independently, so wait for one before another uses what it wrote.
///
/// Each call checks its arguments and records nothing if it fails. Buffers and matrices must come from the
/// list's backend, and are kept alive. Host spans are borrowed until the wait.
class CommandList {
 public:
  CommandList(CommandList&&) noexcept = default;
  CommandList& operator=(CommandList&&) noexcept = default;

  /// Copies between the host and consecutive elements of a buffer, which must have no stride.
  Result<void> upload(std::span<const float> values, const Buffer<float>& buffer);
  Result<void> upload(std::span<const std::int32_t> values, const Buffer<std::int32_t>& buffer);
  template <typename T>
  void upload(const std::vector<T>&& temporary, const Buffer<T>& buffer) = delete;
  Result<void> download(const Buffer<float>& buffer, std::span<float> values);
  Result<void> download(const Buffer<std::int32_t>& buffer, std::span<std::int32_t> values);

  /// Writes each of the rows as a vector of its exact values.
  Result<void> decode(const Matrix& matrix, const Buffer<float>& output, Range rows = {});

  /// Decodes the rows whose numbers are the first `count` of `ids`. An id out of range gives a row of NaN.
  /// With `accumulate` they are added to the output.
  Result<void> gather(const Matrix& matrix, const Buffer<std::int32_t>& ids, std::size_t count,
                      const Buffer<float>& output, bool accumulate = false);

  Result<void> multiply(const Product& product);

  /// Two products in one pass. Neither may write what the other uses.
  Result<void> multiply(const Product& first, const Product& second);

  /// `product`, with each value multiplied by the matching one of `gate` before the residual is added, as in
  /// SwiGLU. The two have the same number of rows and vectors. `gate` has no output, residual or copies.
  Result<void> multiply_gated(const Product& gate, const Product& product);

  /// Writes `count` vectors multiplied by the column field of `copy.reader`, for an input that no product
  /// wrote. `copy.output` may be `input` itself.
  Result<void> fold(const Buffer<float>& input, std::size_t count, const FoldedCopy& copy);

  // The rest of a Transformer's step. Each struct says what it does.
  Result<void> normalize(const Norm& norm);
  Result<void> rotate_and_store(const AttentionInputs& inputs);
  Result<void> attend(const Attention& attention);
  Result<void> route(const Routing& routing);
  Result<void> sum_experts(const ExpertSum& sum);
  Result<void> copy_rows(const CopyRows& copy);
  Result<void> log_softmax(const LogSoftmax& softmax);
  Result<void> reduce_logits(const ReduceLogits& reduction);
  Result<void> score_targets(const TargetLogProbabilities& targets);

  /// Ends the recording, and keeps it to be submitted any number of times, which a GPU does without encoding
  /// it again. Each submission reads the spans of the uploads afresh and fills those of the downloads; the
  /// host may use them between a wait and the next submission. Nothing more can be recorded until `clear`.
  Result<void> freeze();

  /// Starts the work; the CPU has done it by the time this returns. Unless it is frozen, the list is emptied,
  /// even on failure.
  Result<Ticket> submit();

  /// Submits and waits.
  Result<void> run();

  /// Drops what has been recorded, frozen or not, unless it is still to be waited for.
  void clear();

 private:
  friend struct detail::Handles;
  CommandList() = default;

  std::shared_ptr<detail::Recorder> recorder_;
};

}  // namespace llmcore
